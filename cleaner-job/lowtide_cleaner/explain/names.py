"""From what people type to what is stored."""

import re
from collections.abc import Collection, Sequence
from difflib import get_close_matches

from lowtide.errors import ConfigError
from lowtide.globs import glob_matcher
from lowtide.image_names import ImageRef, bare, without_host
from lowtide_cleaner.explain.causes import Causes
from lowtide_cleaner.model.inventory import Inventory, Repository

# A digest, or as much of its start as tools print.
_is_digest = re.compile("sha(?:256|384|512):[0-9a-f]{7,}").fullmatch


def find(causes: Causes, text: str) -> list[ImageRef]:
    """The images that `text` names, or an error with the nearest name."""
    inventory = causes.inventory
    if _is_digest(bare(text)):
        return _with_digest(inventory.repositories.values(), bare(text), "The store")
    path, tag, digest = ref = ImageRef.parse(bare(text))
    if digest and not _is_digest(digest):
        raise ConfigError(f"{digest!r} is not a digest: write sha256: and at least its first 7 hexadecimal digits.")
    stored = [name for name in ref.repositories() if name in inventory.repositories]
    if not stored:
        raise _no_repository(inventory, path)
    repository = inventory.repositories[stored[0]]
    # As in a pull, a digest overrides the tag.
    if digest:
        return _with_digest([repository], digest, repository.name)
    if tag is None:
        return causes.images_in(repository)
    if tag not in repository.tags:
        hint = _hint(tag, repository.tags, f"{repository.name}:")
        raise ConfigError(f"{repository.name} has no tag {tag!r}. {hint}")
    return [ImageRef(repository.name, tag, repository.tags[tag].target)]


def select(inventory: Inventory, patterns: Sequence[str]) -> Collection[str]:
    """The repositories that match a pattern or lie below one that does. Without a pattern, all."""
    chosen: set[str] = set()
    for pattern in map(bare, patterns):
        for reading in ImageRef(pattern).repositories():
            matches = glob_matcher([reading, f"{reading}/**"])
            if found := list(filter(matches, inventory.repositories)):
                chosen.update(found)
                break
        else:
            raise _no_repository(inventory, pattern)
    return chosen if patterns else inventory.repositories


def _with_digest(repositories: Collection[Repository], start: str, where: str) -> list[ImageRef]:
    found = {
        ImageRef(repository.name, None, digest)
        for repository in repositories
        for digest in (*repository.manifests, *repository.layers)
        if digest.startswith(start)
    }
    if not found:
        raise ConfigError(f"{where} has no manifest or layer {start}. `lowtide ls -o json` lists the digests.")
    return sorted(found)


def _no_repository(inventory: Inventory, path: str) -> ConfigError:
    path = without_host(path)
    # People leave out a project's prefix more often than they mistype.
    below = [name for name in inventory.repositories if name.endswith(f"/{path}")]
    hint = f"Did you mean {min(below)}?" if below else _hint(path, inventory.repositories)
    return ConfigError(f"The store has no repository {path!r}. {hint}")


def _hint(word: str, known: Collection[str], prefix: str = "") -> str:
    nearest = get_close_matches(word, known, 1, 0.5)
    return f"Did you mean {prefix}{nearest[0]}?" if nearest else "`lowtide ls` lists what is there."
