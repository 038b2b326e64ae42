"""The store's names, looked up by the parts of them that an object may give."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from functools import cache, lru_cache

from lowtide.image_names import without_host
from lowtide.semver import Version, parse_range, parse_version

# Tags by repository.
Tags = Mapping[str, Collection[str]]
# A repository and one of its tags.
Tag = tuple[str, str]

segments = re.compile("[A-Za-z0-9_](?:[A-Za-z0-9_.-]*[A-Za-z0-9_])?").findall
_LEADING_V = re.compile(r"^v(?=[0-9]+\.)").sub
# Four times the longest name that a registry takes. It keeps the time linear.
_NAME_LENGTH = 1024
_CACHED = 1 << 14


def plain_version(text: str) -> str:
    """Tools differ on the `v` in `v1.2`, and many add it or take it off."""
    return _LEADING_V("", text)


class StoredNames:
    """`held` are the tags in quarantine. An object that names one needs it back."""

    def __init__(self, stored: Tags, held: Tags | None = None) -> None:
        self._stored, self._held = stored, held or {}
        self._ending_in: dict[str, list[str]] = defaultdict(list)
        self._folders: dict[str, list[str]] = defaultdict(list)
        # The last segment of each repository, and each tag that is not just a number, whole and in parts.
        self.words: set[str] = set()
        # What follows a version in a tag, as `alpine` in `1.2-alpine`.
        self.variants: set[str] = set()
        for name in sorted({*stored, *self._held}):
            steps = name.split("/")
            for start in range(len(steps)):
                self._ending_in["/".join(steps[start:])].append(name)
            if len(steps) > 1:
                self._folders["/".join(steps[:-1])].append(name)
            self.words.update(segments(name)[-1:])
        for tag in {tag for tags in (*stored.values(), *self._held.values()) for tag in tags if not tag.isdigit()}:
            plain = plain_version(tag.rstrip(".-"))
            self.words.add(plain)
            if "." in plain:
                version, _, variant = plain.partition("-")
                self.words.update((f"v{plain}", version, f"v{version}", variant))
                self.variants.add(variant)
        self.named_by = lru_cache(_CACHED)(self._named_by)
        self.beside = lru_cache(_CACHED)(self._beside)
        self.tags_of = lru_cache(_CACHED)(self._tags_of)
        self.highest = lru_cache(_CACHED)(self._highest)
        self._versions = cache(self._read_versions)

    def has(self, repository: str, tag: str) -> bool:
        return tag in self._stored.get(repository, ()) or tag in self._held.get(repository, ())

    def spelled_by(self, path: str, tag: str) -> list[str]:
        """The repositories that `path:tag` may mean. A mirror's prefix is dropped only if the whole is no match."""
        found = self._whole(path)
        if not any(self.has(name, tag) for name in found):
            found += self._without_prefix(path)
        return found

    def repositories_in(self, path: str) -> list[str]:
        """Those right in a folder. A host alone is none, as it would stand for much of the store."""
        path = path.strip("/")
        return self._folders.get(path) or self._folders.get(path.partition("/")[2], [])

    def _beside(self, repository: str, tag: str) -> tuple[Tag, ...]:
        """That tag in the other repositories of its folder."""
        others = self._folders.get(repository.rpartition("/")[0], ())
        return tuple((name, tag) for name in others if name != repository and self.has(name, tag))

    def _named_by(self, path: str) -> tuple[str, ...]:
        """The repositories that a name without a tag may mean."""
        return tuple(self._whole(path) or self._without_prefix(path))

    def _whole(self, path: str) -> list[str]:
        """The stored name may be longer: by a mirror's prefix, or as the object gives only its end."""
        after_scheme_or_port = path.startswith("//") or path.partition("/")[0].isdigit()
        path = path.strip("/.-")
        rest = path.partition("/")[2]
        name = rest if after_scheme_or_port else without_host(path)
        found = [each for end in (path, name, name.removeprefix("library/")) for each in self._ending_in.get(end, ())]
        # Even a first segment that does not look like a host may be one.
        found += filter(self._exists, (rest, f"library/{rest}"))
        return list(dict.fromkeys(found))

    def _without_prefix(self, path: str) -> list[str]:
        steps = path.strip("/.-")[-_NAME_LENGTH:].split("/")
        return list(filter(self._exists, ("/".join(steps[start:]) for start in range(2, len(steps)))))

    def _exists(self, repository: str) -> bool:
        return repository in self._stored or repository in self._held

    def _stored_or_held(self, repository: str) -> set[str]:
        return {*self._stored.get(repository, ()), *self._held.get(repository, ())}

    def _tags_of(self, path: str) -> dict[str, list[Tag]]:
        """Those of the repositories that `path` may mean, by their plain version."""
        found = defaultdict(list)
        for name in self.named_by(path):
            for tag in self._stored_or_held(name):
                found[plain_version(tag)].append((name, tag))
        return dict(found)

    def _highest(self, path: str, wanted: str) -> tuple[Tag, ...]:
        """In each repository, what a client gets for a range: now, and with the held tags back."""
        if not (is_in_range := parse_range(wanted)):
            return ()

        found: set[Tag] = set()
        # `1.2` is a range only where there is no such tag.
        for name in (name for name in self.named_by(path) if not self.has(name, wanted)):
            matches = [(version, tag) for version, tag in self._versions(name) if is_in_range(version)]
            for among in matches, [match for match in matches if match[1] in self._stored.get(name, ())]:
                found.update((name, tag) for version, tag in among if version == among[0][0])
        return tuple(found)

    def _read_versions(self, name: str) -> list[tuple[Version, str]]:
        """The highest first."""
        tags = self._stored_or_held(name)
        return sorted(((version, tag) for tag in tags if (version := parse_version(tag))), reverse=True)
