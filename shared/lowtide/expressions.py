"""CEL expressions over one Kubernetes object, which they know as `object`."""

import re
from typing import Any, Generic, TypeVar, get_args, get_origin

from cel_expr_python import cel
from cel_expr_python.ext import ext_optional, ext_strings
from pydantic_core import core_schema

from lowtide.errors import LowtideError
from lowtide.resources import Object

_ENV = cel.NewEnv(variables={"object": cel.Type.DYN}, extensions=[ext_strings.ExtStrings(), ext_optional.ExtOptional()])

# Each mention of the object, with the fields that are selected from it. A name before a bracket is a method's.
_SELECTIONS = re.compile(r"\bobject\b((?:\.\??\w++(?!\s*(?:\(|//)))*)").findall

T = TypeVar("T")
# By name, what is needed of each field. None is all of it.
_Fields = dict[str, "_Fields"] | None


class ExpressionError(LowtideError):
    """An expression had no answer for an object. Callers choose what is safe: admit it, or delete nothing."""


class Expression(Generic[T]):
    def __init__(self, source: str, result: type[T]) -> None:
        self.source, self._result = source, result
        self._fields = _tree([re.findall(r"\w+", path) for path in _SELECTIONS(source)])
        try:
            self._program = _ENV.compile(source)
        except RuntimeError as error:
            problem = str(error).splitlines()[0].removeprefix("INVALID_ARGUMENT: ERROR: <input>:")
            raise ValueError(f"is not valid CEL: {problem}") from None

    def __call__(self, obj: Object) -> T:
        # The library converts all that it is given, which takes far longer than to evaluate.
        needed = _only(self._fields, obj)
        outcome = self._program.eval(data={"object": needed})
        # An error comes back as a value, and a truthy one.
        if outcome.type() == cel.Type.ERROR:
            # Go writes an empty list or pointer as null, which `.?` fails on. The copy is too slow to make always.
            outcome = self._program.eval(data={"object": _without_nulls(needed)})
        failed = outcome.type() == cel.Type.ERROR
        value = outcome.plain_value()
        if not failed and isinstance(value, self._result):
            return value
        problem = value if failed else f"the result is not a {self._result.__name__}"
        meta = obj.get("metadata") or {}
        name = "/".join(filter(None, (meta.get("namespace"), meta.get("name"))))
        raise ExpressionError(f"The expression `{' '.join(self.source.split())}` failed on {name!r}: {problem}.")

    @classmethod
    def __get_pydantic_core_schema__(cls, annotation: Any, _handler: Any) -> core_schema.CoreSchema:
        def compile_source(source: object) -> "Expression[Any]":
            [kind] = get_args(annotation)
            if not isinstance(source, str | bool):
                raise ValueError("must be a CEL expression")
            return cls(str(source).lower() if isinstance(source, bool) else source, get_origin(kind) or kind)

        return core_schema.no_info_plain_validator_function(compile_source)


def _tree(paths: list[list[str]]) -> _Fields:
    if not all(paths):
        return None
    return {name: _tree([rest for first, *rest in paths if first == name]) for name in {path[0] for path in paths}}


def _only(fields: _Fields, value: Any) -> Any:
    if fields is None or not isinstance(value, dict):
        return value
    return {name: _only(inner, value[name]) for name, inner in fields.items() if name in value}


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(inner) for key, inner in value.items() if inner is not None}
    if isinstance(value, list):
        return [_without_nulls(inner) for inner in value if inner is not None]
    return value
