"""What profiles say of repositories: which are managed, and whose they are."""

from collections.abc import Container, Sequence
from typing import Any

from lowtide.errors import Reason, Refused
from lowtide.globs import glob_matcher
from lowtide.profiles import Kind, Profile
from lowtide.resources import Object
from lowtide_cleaner.model.graph import subject_of
from lowtide_cleaner.model.inventory import Inventory, Repository
from lowtide_cleaner.model.receipts import copied_tags_in, copies_in
from lowtide_cleaner.planning.rules import UNTAGGED, Verdict
from lowtide_cleaner.planning.usage import Owner, Usage, Use

OWNER_GONE = "its owner is gone"
OWNER_DONE = "its owner no longer needs it"
UNUSED = "nothing refers to it"
NOT_COPIED = "no Dataset copied it"
NOT_LET_GO = "no Dataset has let go of this tag"


def add_owner(usage: Usage, kind: Kind, obj: Object) -> None:
    """Notes the images that an object keeps without spelling them."""
    if not kind.owns:
        return
    owner, repositories = Owner.of(kind.kind, obj), kind.owns.repositories_of(obj)
    usage.owners.update(dict.fromkeys([obj["metadata"]["uid"], *repositories], owner))
    if kind.owns.keeps_tag and (tag := kind.owns.keeps_tag(obj)):
        usage.add(usage.owned_tags, tag, Use(owner, "as the owner of its tag"))
    for repository in kind.owns.kept_by(obj):
        usage.keep_repository(repository, Use(owner, "as the owner of its repository"))


def add_released(usage: Usage, kind: Kind, namespace: str, images: Sequence[str]) -> None:
    """Notes the images, as `repository:tag`, that their owners have let go."""
    for image in images:
        if kind.owns and (found := kind.owns.owner_of(repository := image.partition(":")[0])):
            for key in repository, image:
                usage.owners.setdefault(key, Owner(kind.kind, namespace, found[1]))


def searched_part(kinds: Sequence[Kind], obj: Object) -> Object:
    """What of an object may name images."""
    if not kinds or not all(kind.searched_fields for kind in kinds):
        return obj
    paths = [path.split(".") for kind in kinds if kind.searched_fields for path in kind.searched_fields(obj)]
    return {**_only(obj, paths), "metadata": {key: obj["metadata"].get(key, "") for key in ("namespace", "name")}}


def _only(value: Any, paths: list[list[str]]) -> Any:
    if isinstance(value, list):
        return [_only(each, paths) for each in value]
    if not all(paths) or not isinstance(value, dict):
        return value
    keys = dict.fromkeys(path[0] for path in paths if path[0] in value)
    return {key: _only(value[key], [rest for first, *rest in paths if first == key]) for key in keys}


def spent_references(kinds: Sequence[Kind], obj: Object) -> list[str]:
    return [kind.owns.spent_reference(obj) for kind in kinds if kind.owns and kind.owns.spent_reference]


def missing_owners(profiles: Sequence[Profile], served: Container[str], affected: Sequence[str]) -> Refused | None:
    """Without its CRD, as in a half-restored cluster, a kind has no objects, and all its images look ownerless."""
    for profile in profiles:
        if not (absent := [kind for kind in profile.kinds if str(kind.resource) not in served]):
            continue
        for repository in filter(glob_matcher(profile.repositories), affected):
            # Only a kind that owns by name, where the name is another kind's, is known to have no say.
            named = [kind for kind in profile.kinds if kind.owns and kind.owns.owner_of(repository)]
            for kind in absent:
                if not named or kind in named or not kind.owns or kind.owns.repository_of_image:
                    return Refused(
                        Reason.OWNER_KIND_MISSING,
                        f"{repository} may belong to {kind.resource}, whose CRD no cluster has. Suspend the CronJob "
                        "until the CRD and its objects are back. If the platform is gone or was never here, correct "
                        f"the profile {profile.name} or take it out of profiles.",
                    )
    return None


class Ownership:
    def __init__(self, profiles: Sequence[Profile], usage: Usage) -> None:
        self._by_name, self._if_owned = (
            glob_matcher(glob for each in profiles if each.needs_release == needs for glob in each.repositories)
            for needs in (False, True)
        )
        # Those whose repositories' names alone imply an owner.
        by_name = (profile for profile in profiles if not profile.needs_release)
        self._kinds = [(kind.kind, kind.owns) for profile in by_name for kind in profile.kinds if kind.owns]
        self._profiles = [(profile.name, glob_matcher(profile.repositories)) for profile in profiles]
        self._owners = usage.owners
        # By repository, for those that were judged by their receipts: the copies' digests, and the tags let go.
        self._let_go: dict[str, set[str]] = {}

    def manages(self, repository: str) -> bool:
        return self._by_name(repository) or (repository in self._owners and self._if_owned(repository))

    def judge(self, inventory: Inventory, repository: Repository) -> Verdict | None:
        """In a platform's repository, all may go that the cluster does not keep. In a Dataset's, only its copies."""
        if not self.manages(repository.name):
            return None
        name = repository.name
        if self._by_name(name):
            reasons = {tag: self._reason(name, tag) for tag in repository.tags}
            return Verdict(reasons, dict.fromkeys(repository.manifests, UNTAGGED))
        copied = copies_in(inventory, repository)
        released = {tag for tag in copied_tags_in(inventory, repository) if f"{name}:{tag}" in self._owners}
        self._let_go[name] = copied | released
        reasons = {
            tag: self._reason(name, tag)
            for tag, link in repository.tags.items()
            # Signatures came with what was let go, and may have outlasted it by their age.
            if tag in released or (link.target in copied and subject_of(inventory, tag, link.target))
        }

        def kept_because(key: str) -> str:
            digest = repository.tags[key].target if key in repository.tags else key
            return NOT_LET_GO if digest in copied else NOT_COPIED

        return Verdict(reasons, dict.fromkeys(copied & repository.manifests.keys(), UNTAGGED), kept_because)

    def owner_of(self, repository: str, tag: str | None) -> Owner | None:
        return self._existing(repository, tag) or self._implied(repository)

    def is_done_with(self, repository: str, tag: str | None, digest: str) -> bool:
        """For an image that goes: whether its owner is there, and has let it go."""
        if (let_go := self._let_go.get(repository)) is not None:
            return (tag or digest) in let_go
        return bool(self._existing(repository, tag))

    def kind_of(self, repository: str) -> str:
        """Whose images a managed repository holds: a kind's, or where the name does not tell, a profile's."""
        if owner := self._owners.get(repository) or self._implied(repository):
            return owner.kind
        return next(name for name, matches in self._profiles if matches(repository))

    def _reason(self, repository: str, tag: str) -> str:
        return OWNER_DONE if self._existing(repository, tag) else OWNER_GONE if self._implied(repository) else UNUSED

    def _existing(self, repository: str, tag: str | None) -> Owner | None:
        return self._owners.get(tag or "") or self._owners.get(repository)

    def _implied(self, repository: str) -> Owner | None:
        for kind, owns in self._kinds:
            if found := owns.owner_of(repository):
                return Owner(kind, *found)
        return None
