"""Reading a YAML file into a checked model, with errors that name the key and the fix."""

import difflib
import re
import typing
from collections.abc import Hashable
from itertools import chain
from pathlib import Path
from typing import Annotated, Any, TypeVar

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator
from pydantic.alias_generators import to_camel

from lowtide.errors import ConfigError
from lowtide.units import parse_duration

# The most that a ConfigMap holds.
MAX_DOCUMENT_BYTES = 1 << 20
_MAX_EXPANDED = 4 * MAX_DOCUMENT_BYTES
# What the library quotes of a text, unless that is only a mark of YAML's own, such as ',' or '<block end>'.
_QUOTED = re.compile(r""" (?!'(?:[][{},:?-]|<[a-z ]+>)')['"].*""", re.DOTALL)
# Sections that may hold a secret, which a slip such as a comma turns into a key.
_WITH_SECRETS = {"s3", "redis"}

Duration = Annotated[float, BeforeValidator(parse_duration)]
ObjectName = Annotated[str, Field(pattern="^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$", max_length=253)]


class Model(BaseModel):
    """A section of a file: camelCase keys, none unknown."""

    model_config = ConfigDict(alias_generator=to_camel, extra="forbid", frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _bare_heading_is_empty(cls, value: Any) -> Any:
        # What is left when every line under a heading is commented out.
        return {} if value is None else value


M = TypeVar("M", bound=BaseModel)


class _Loader(yaml.SafeLoader):
    """As in Go, a date stays text."""

    yaml_implicit_resolvers = {  # noqa: RUF012 (the library's own table)
        first: [entry for entry in resolvers if not entry[0].endswith(":timestamp")]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_document(self, node: yaml.Node) -> Any:
        if _size(node, {}) > _MAX_EXPANDED:
            raise _Mistake(problem="its aliases expand it past the limit of 4 MiB; write the values out")
        return super().construct_document(node)


class _StrictLoader(_Loader):
    """Refuses a repeated key, of which YAML libraries silently keep the last."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, _ in node.value if isinstance(node, yaml.MappingNode) else ():
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    problem = f"the key {_word_of(key.value)!r} appears twice; keep one"
                    raise _Mistake(problem=problem, problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


class _Mistake(yaml.MarkedYAMLError):
    """Its words are Lowtide's, and quote no value."""


def _refuse_tag(loader: _Loader, node: yaml.Node) -> None:
    raise _Mistake(problem="JSON has no !!binary or !!set; take the tag out", problem_mark=node.start_mark)


for _tag in ("binary", "set"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", _refuse_tag)


def _size(node: yaml.Node, known: dict[int, int]) -> int:
    """About the length that it would have with every alias written out."""
    if isinstance(node, yaml.ScalarNode):
        return len(node.value) + 2
    if id(node) not in known:
        inner = node.value if isinstance(node, yaml.SequenceNode) else chain.from_iterable(node.value)
        known[id(node)] = 2 + sum(_size(each, known) for each in inner)
    return known[id(node)]


def read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_DOCUMENT_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    if len(data) > MAX_DOCUMENT_BYTES:
        raise ConfigError(f"{path} is larger than the limit of 1 MiB. Check that it is the right file.")
    return data


def parse(text: bytes | str, source: str, strict: bool = True) -> list[Any]:
    """The documents in YAML text, without empty ones. No error quotes the text, which may hold a secret."""
    try:
        return [each for each in yaml.load_all(text, _StrictLoader if strict else _Loader) if each is not None]
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        problem = error.problem if isinstance(error, _Mistake) else _QUOTED.sub("", str(error.problem))
        fix = " Indent with spaces." if "'\\t'" in str(error.problem) else ""
        if re.search("alias|anchor|tag|constructor", str(error.problem)) and not isinstance(error, _Mistake):
            fix = " Put quotes around a value that starts with *, & or !."
        raise ConfigError(f"{source}{line} is not valid YAML: {problem}.{fix}") from None
    except yaml.YAMLError:
        raise ConfigError(f"{source} is not YAML text. Save it as UTF-8, without control characters.") from None
    except RecursionError:
        raise ConfigError(f"{source} is not valid YAML: it is nested too deeply, or an alias holds itself.") from None
    except (ValueError, KeyError, AttributeError):
        raise ConfigError(f"{source} is not valid YAML: a value is not of the type that it claims.") from None


def read_documents(path: Path) -> list[Any]:
    return parse(read_bytes(path), str(path))


def read_document(path: Path) -> Any:
    documents = read_documents(path)
    if len(documents) > 1:
        raise ConfigError(f"{path} holds {len(documents)} YAML documents. Keep one, without a '---' in the middle.")
    return documents[0] if documents else None


def load(model: type[M], path: Path) -> M:
    """Relative paths in the file are relative to its folder."""
    return validate(model, read_document(path), str(path), path.absolute().parent)


def validate(model: type[M], document: Any, source: str, folder: Path = Path()) -> M:
    try:
        return model.model_validate(document, context=folder)
    except ValidationError as error:
        problems = [_explain(model, dict(problem)) for problem in error.errors(include_input=False)[:10]]
        raise ConfigError(f"{source}: " + "; ".join(problems) + ".") from None


def _explain(model: type[BaseModel], problem: dict[str, Any]) -> str:
    location = problem["loc"]
    if problem["type"] in ("extra_forbidden", "invalid_key"):
        word = _word_of(str(location[-1]))
        nearest, location = _nearest_key(model, (*location[:-1], word)), (*location[:-1], word)
        is_slip = difflib.get_close_matches(word.lower(), [nearest.rpartition(".")[2].lower()], cutoff=0.7)
        if not is_slip and not _WITH_SECRETS.isdisjoint(location[:-1]):
            location = (*location[:-1], "…")
    key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in location).lstrip(".")
    if problem["type"] in ("extra_forbidden", "invalid_key"):
        return f"unknown key {key!r}; the nearest right one is {nearest!r}"
    if problem["type"] == "missing":
        return f"{key} is missing; add it"
    if problem["type"] in ("model_type", "dict_type"):
        return f"{key or 'the file'} must be a mapping of keys to values ('key: value')"
    message = problem["msg"].removeprefix("Value error, ").replace("Input should", "must").replace("tuple", "list")
    return f"{key}: {message}" if key else str(message)


def _word_of(key: str) -> str:
    """Without a space after its colon, a key takes in its value."""
    return re.sub(r"(?s)[:=\s].*", "…", key)[:60]


def _nearest_key(model: type[BaseModel], location: tuple[str | int, ...]) -> str:
    """By spelling, and among equals by place: a right key under the wrong heading is a common slip."""
    parts = [part for part in location if isinstance(part, str)]

    def closeness(key: tuple[str, ...]) -> float:
        spelling = difflib.SequenceMatcher(None, parts[-1].lower(), key[-1].lower()).ratio()
        return spelling + (0.2 if list(key[:-1]) == parts[:-1] else 0)

    return ".".join(max(_keys(model), key=closeness))


def _keys(annotation: Any) -> list[tuple[str, ...]]:
    if not (isinstance(annotation, type) and issubclass(annotation, BaseModel)):
        return [key for argument in typing.get_args(annotation) for key in _keys(argument)]
    return [
        (field.alias or name, *below)
        for name, field in annotation.model_fields.items()
        for below in [(), *_keys(field.annotation)]
    ]
