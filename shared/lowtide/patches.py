"""JSON Patches that fail, rather than undo someone else's work, if the object has changed."""

from lowtide.resources import Object

Patch = list[Object]


def if_unchanged(obj: Object, patch: Patch) -> Patch:
    """The API server answers 409 if the object is no longer as it was read."""
    return [{"op": "replace", "path": "/metadata/resourceVersion", "value": obj["metadata"]["resourceVersion"]}, *patch]


def remove(path: str, value: object) -> Patch:
    """Only if that is still the value there."""
    return [{"op": "test", "path": path, "value": value}, {"op": "remove", "path": path}]
