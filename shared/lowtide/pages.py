"""One page of a list. Its items are parsed one at a time, as parsed JSON takes many times the room of its text."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from lowtide.resources import Object


class _Envelope(msgspec.Struct):
    metadata: Object
    items: list[msgspec.Raw] | None


_open = msgspec.json.Decoder(_Envelope).decode


def parse_json(data: bytes | msgspec.Raw) -> Any:
    """The API server stores some fields as users sent them, with half a surrogate pair, say. Only `json` takes that."""
    try:
        return msgspec.json.decode(data)
    except ValueError:
        return json.loads(bytes(data))


@dataclass(frozen=True)
class Page:
    _items: Sequence[msgspec.Raw | bytes]
    resource_version: str
    # Asks for the next page, if there is one.
    token: str | None
    size: int

    @classmethod
    def of(cls, data: bytes, versioned: bool = True) -> "Page":
        """Raises ValueError unless it is a whole list."""
        items: Sequence[msgspec.Raw | bytes]
        try:
            envelope = _open(data)
            meta, items = envelope.metadata, envelope.items or []
        except ValueError:
            match parse_json(data):
                case {"metadata": dict(meta), "items": list(parsed)}:
                    items = [json.dumps(item).encode() for item in parsed]
                # Kubernetes 1.30 leaves `items` out of some empty lists, such as that of ValidatingAdmissionPolicies.
                case {"kind": str(kind), "metadata": dict(meta), **rest} if (
                    kind.endswith("List") and "items" not in rest
                ):
                    items = []
                case _:
                    raise
        if versioned and not meta.get("resourceVersion"):
            raise ValueError("it has no resourceVersion")
        return cls(items, meta.get("resourceVersion", ""), meta.get("continue"), len(data))

    def __len__(self) -> int:
        return len(self._items)

    def __iter__(self) -> Iterator[Object]:
        return map(parse_json, self._items)
