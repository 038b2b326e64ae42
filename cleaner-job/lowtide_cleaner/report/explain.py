"""The answers of `why`, `ls` and `du`, as JSON and as text."""

import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from lowtide.logs import printable
from lowtide.units import format_bytes, format_duration, format_time
from lowtide_cleaner.explain.causes import Answer, Step
from lowtide_cleaner.explain.listing import ListedImage
from lowtide_cleaner.explain.removed import Removed
from lowtide_cleaner.explain.space import Space, namespaces_of
from lowtide_cleaner.planning.usage import Use
from lowtide_cleaner.report import table

_CHOOSERS = {"rules": "", "name": ", which was a `lowtide delete`", "force": ", which was a `lowtide delete --force`"}
_TOTALS = {
    "unique": "unique to one row",
    "shared": "shared, counted once",
    "elsewhere": "only in other repositories",
    "loose": "in blobs of no image",
    "uploads": "in unfinished uploads",
}


def why_json(answers: Sequence[Answer]) -> dict[str, Any]:
    def chain(steps: Iterable[Step]) -> list[dict[str, Any]]:
        return [{"cause": s.cause, "message": s.text, "through": s.through and s.through._asdict()} for s in steps]

    return {
        "images": [
            answer.name._asdict()
            | {"goes": answer.goes, "freesBytes": answer.frees, "users": _users(answer.uses)}
            | {"chain": chain(answer.chain), "manifestChain": chain(answer.manifest_chain)}
            for answer in answers
        ],
    }


def why_text(answers: Sequence[Answer]) -> str:
    return "\n\n".join("\n".join(map(printable, _lines(answer))) for answer in answers) or "It holds no image."


def removed_json(removed: Sequence[Removed]) -> dict[str, Any]:
    return {
        "removed": [
            image.name._asdict()
            | {"run": image.run, "time": format_time(image.time), "by": image.by, "reason": image.reason}
            | {"heldUntil": image.held_until and format_time(image.held_until)}
            for image in removed
        ],
    }


def removed_text(removed: Sequence[Removed], restore: str) -> str:
    """`restore` is the command that restores, as this user would type it."""

    def lines(image: Removed) -> Iterator[str]:
        yield f"{image.name} was removed at {format_time(image.time)}:"
        yield f"  by the run {image.run}{_CHOOSERS[image.by]}"
        yield f"  {image.reason or 'the run left no record of its rule'}"
        if image.held_until:
            until = format_time(image.held_until) if image.held_until > time.time() else "a run frees it"
            # The tag alone may name another image that is held, now or by the time that this is typed.
            exact = f"{image.name}@{image.name.digest}" if image.name.tag else image.name
            yield f"  it is held until {until}: `{restore} {exact}` brings it back"
        else:
            yield f"  it is no longer held, so only a new push brings it back (it was {image.name.digest})"

    return "\n\n".join("\n".join(map(printable, lines(image))) for image in removed)


def _lines(answer: Answer) -> Iterator[str]:
    def chain(steps: Iterable[Step]) -> Iterator[str]:
        return (f"{'  ' * depth}{step.text}" for depth, step in enumerate(steps, 1))

    frees = f", which frees {format_bytes(answer.frees)}" if answer.frees else ""
    yield f"{answer.name} {'goes' if answer.goes else 'stays'}{frees}:"
    yield from chain(answer.chain)
    told = answer.chain[-1].uses[:1]
    yield from (f"  also used by {use.who} ({use.field})" for use in answer.uses if use not in told)
    if answer.manifest_chain:
        yield f"Only the tag goes. {answer.name._replace(tag=None)} stays:"
        yield from chain(answer.manifest_chain)


def ls_json(images: Sequence[ListedImage]) -> dict[str, Any]:
    return {
        "images": [
            {key: getattr(image, key) for key in ("repository", "tag", "digest", "bytes", "goes", "cause", "reason")}
            | {
                "uniqueBytes": image.unique_bytes,
                "sharedBytes": image.bytes - image.unique_bytes,
                "freesBytes": image.frees,
                "pushed": format_time(image.pushed) if image.pushed else None,
                "owner": image.owner and image.owner._asdict(),
                "users": _users(image.uses),
                "namespaces": image.namespaces,
                "namespacesFrom": image.namespaces_from,
            }
            for image in images
        ]
    }


def ls_text(images: Sequence[ListedImage]) -> str:
    now = time.time()
    rows = [
        (
            image.name,
            f"{','.join(namespaces_of(image))} ({image.namespaces_from})" if image.namespaces_from else "-",
            *map(format_bytes, (image.bytes, image.unique_bytes)),
            format_duration(max(now - image.pushed, 0)) if image.pushed else "-",
            "goes" if image.goes else "stays",
            image.reason,
        )
        for image in images
    ]
    return table(("IMAGE", "NAMESPACE", "SIZE", "UNIQUE", "AGE", "FATE", "WHY"), rows) if rows else "No images."


def du_json(space: Space) -> dict[str, Any]:
    return {
        "by": space.by,
        "groups": [
            {"name": group.name, "images": group.images, "bytes": group.bytes}
            | {"uniqueBytes": group.unique, "sharedBytes": group.shared, "freesBytes": group.frees}
            | ({"from": group.sources} if space.by == "namespace" else {})
            for group in space.groups
        ],
        "totals": {f"{key}Bytes": size for key, size in space.totals._asdict().items()},
        "storedBytes": space.stored,
        "reclaimableBytes": space.reclaimable,
    }


def du_text(space: Space) -> str:
    heading: Sequence[str] = (space.by.upper(), "IMAGES", "SIZE", "UNIQUE", "SHARED", "FREES", "FROM")
    if space.by != "namespace":
        heading = heading[:-1]
    rows = [
        (
            group.name,
            f"{group.images:,}",
            *map(format_bytes, (group.bytes, group.unique, group.shared, group.frees)),
            ", ".join(group.sources) or "-",
        )[: len(heading)]
        for group in space.groups
    ]
    sums = [(size, _TOTALS[key]) for key, size in space.totals._asdict().items() if size]
    sums.append((space.stored, f"stored, of which a run would free {format_bytes(space.reclaimable)}"))
    lines = "\n".join(f"{format_bytes(size):>10}  {label}" for size, label in sums)
    return f"{table(heading, rows)}\n\n{lines}" if rows else lines


def _users(uses: Iterable[Use]) -> list[dict[str, str]]:
    return [use.user._asdict() | {"field": use.field, "cluster": use.cluster} for use in uses]
