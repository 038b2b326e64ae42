"""Reading a YAML file into a checked model, with errors that name the key and the fix."""

import difflib
import typing
from collections.abc import Hashable
from pathlib import Path
from typing import Annotated, Any, TypeVar

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator
from pydantic.alias_generators import to_camel

from lowtide.errors import ConfigError
from lowtide.units import parse_duration

# The most that a ConfigMap holds.
MAX_DOCUMENT_BYTES = 1 << 20

Duration = Annotated[float, BeforeValidator(parse_duration)]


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
    """Refuses a repeated key, of which YAML libraries silently keep the last."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    problem = f"the key {key.value!r} appears twice; keep one"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


def _refuse_tag(loader: _Loader, node: yaml.Node) -> None:
    raise yaml.MarkedYAMLError(problem="JSON has no !!binary or !!set; take the tag out", problem_mark=node.start_mark)


for _tag in ("binary", "set"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", _refuse_tag)


def read_documents(path: Path) -> list[Any]:
    """The documents in a YAML file, without empty ones."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_DOCUMENT_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    if len(data) > MAX_DOCUMENT_BYTES:
        raise ConfigError(f"{path} is larger than the limit of 1 MiB. Check that it is the right file.")
    try:
        return [document for document in yaml.load_all(data, _Loader) if document is not None]
    except yaml.MarkedYAMLError as error:
        # The library's own text quotes the line, which may hold a secret.
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        fix = " Indent with spaces." if "'\\t'" in str(error.problem) else ""
        raise ConfigError(f"{path}{line} is not valid YAML: {error.problem}.{fix}") from None
    except yaml.YAMLError:
        raise ConfigError(f"{path} is not YAML text. Save it as UTF-8, without control characters.") from None
    except (RecursionError, ValueError) as error:
        raise ConfigError(f"{path} is not valid YAML: {error}.") from None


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
    key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in location).lstrip(".")
    if problem["type"] == "extra_forbidden":
        return f"unknown key {key!r}; the nearest right one is {_nearest_key(model, location)!r}"
    if problem["type"] == "missing":
        return f"{key} is missing; add it"
    if problem["type"] in ("model_type", "dict_type"):
        return f"{key or 'the file'} must be a mapping of keys to values ('key: value')"
    message = problem["msg"].removeprefix("Value error, ").replace("Input should", "must").replace("tuple", "list")
    return f"{key}: {message}" if key else str(message)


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
