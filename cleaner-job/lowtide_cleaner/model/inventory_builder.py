"""What links mean, and how much a damaged one keeps. A back end only says what it found where."""

from lowtide.image_names import is_repository
from lowtide_cleaner.model import layout
from lowtide_cleaner.model.inventory import EMPTY_LINK, Damage, Inventory, Link, Repository

# No digest is as long.
MAX_LINK_BYTES = 256
_SHA256_LINK_BYTES = len("sha256:") + 64


def names_itself(digest: str, size: int) -> bool:
    """Whether a link needs no reading. One of this size that named another digest would fail every client's check."""
    return size == _SHA256_LINK_BYTES == len(digest)


def parse_link(content: bytes | OSError, mtime: int) -> tuple[Link, str]:
    """The link, and what is wrong with it."""
    if isinstance(content, OSError):
        return Link("", mtime), f"the link cannot be read: {content.strerror}"
    target = layout.link_target(content)
    return Link(target, mtime), "" if target else "the link holds no digest" if content else EMPTY_LINK


class InventoryBuilder:
    """Paths are relative to the storage's root."""

    def __init__(self, inventory: Inventory) -> None:
        self.inventory = inventory

    def add_repository(self, repository: Repository) -> Repository:
        if not is_repository(repository.name):
            self.add_set_aside(f"{layout.REPOSITORIES}/{repository.name}", repository)
        self.inventory.repositories[repository.name] = repository
        return repository

    def add_link(self, repository: Repository, kind: str, name: str, link: Link, problem: str = "") -> None:
        repository.add_link(kind, name, link)
        if problem:
            self.add_damage(layout.file_of(kind, repository.name, name), problem)

    def add_missing_link(self, repository: Repository, kind: str, name: str, mtime: int) -> None:
        """A folder without its link, as the registry's own DELETE leaves it."""
        repository.edit_anomalies().missing_links[kind, name] = mtime

    def add_unknown(self, path: str, repository: Repository | None = None) -> None:
        """Something that the registry does not write. It is left alone, and so are the folders around it."""
        self.inventory.unknown.append(path)
        if repository:
            repository.edit_anomalies().has_unknown_files = True

    def add_set_aside(self, path: str, repository: Repository) -> None:
        """A tag or a repository with an impossible name. Someone may have renamed it, so it keeps what it needs."""
        self.add_unknown(path, repository)
        repository.edit_anomalies().keep_all = True

    def add_damage(self, path: str, problem: str) -> None:
        self.inventory.damage.append(Damage(path, problem))
