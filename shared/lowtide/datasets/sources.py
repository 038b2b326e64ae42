"""A source of a Dataset: an image in another registry, or a file at a URL."""

import re
from typing import Annotated, Any
from urllib.parse import unquote, urlsplit

from pydantic import AfterValidator, Field, StrictBool, model_validator

from lowtide.documents import Model, ObjectName
from lowtide.image_names import DOCKER_HUB, HOST_PATTERN, ImageRef
from lowtide.names import DATASETS_FOLDER

# The CRD states the same limits.
Name = Annotated[str, Field(pattern="^[a-z0-9]([-a-z0-9]*[a-z0-9])?$", max_length=63)]
_LONGEST_URL = 8192


def _image(text: str) -> str:
    text = re.sub("^(docker|oci)://", "", text.strip())
    if "://" in text:
        raise ValueError("must have no scheme; for a registry without TLS, set plainHTTP: true")
    ref = ImageRef.parse(text)
    if not ref.is_valid() or (ref.host and not (re.fullmatch(HOST_PATTERN, ref.host) and _has_host(f"//{ref.host}"))):
        raise ValueError("must be an image's name in lower case, such as registry.example.com/ml/server:2")
    return text


def _url(text: str) -> str:
    """Errors don't quote it, as it may hold a password."""
    text = text.strip()
    if not re.match("(?i)https?://", text) or not text.isprintable() or not _has_host(text):
        raise ValueError("must be a URL such as https://files.example.com/model.bin")
    if urlsplit(text).username is not None:
        raise ValueError("must not hold credentials: put them in a Secret, and name that in secretRef")
    return text


def _has_host(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return bool(parts.hostname) and parts.port != 0 and " " not in parts.netloc
    except ValueError:
        return False


def _sha256(text: str) -> str:
    if not re.fullmatch("[0-9a-f]{64}", text := text.strip().lower().removeprefix("sha256:")):
        raise ValueError("must be 64 hexadecimal digits, as sha256sum prints them")
    return text


class SecretRef(Model):
    name: ObjectName


class Source(Model):
    name: Name
    image: Annotated[str, Field(max_length=512), AfterValidator(_image)] = ""
    plain_http: StrictBool = Field(False, alias="plainHTTP")
    url: Annotated[str, Field(max_length=_LONGEST_URL), AfterValidator(_url)] = ""
    sha256: Annotated[str, AfterValidator(_sha256)] = ""
    secret_ref: SecretRef | None = None

    @model_validator(mode="after")
    def _is_one_or_the_other(self) -> "Source":
        if bool(self.image) == bool(self.url):
            raise ValueError("must have either `image` or `url`")
        if self.sha256 and self.image:
            raise ValueError("`sha256` is for a `url`; pin an image as NAME@sha256:…")
        if self.plain_http and self.url:
            raise ValueError("`plainHTTP` is for an `image`; a URL has its own scheme")
        return self

    def stated(self) -> dict[str, Any]:
        return self.model_dump(by_alias=True, exclude_defaults=True)

    @property
    def tag(self) -> str:
        """That of its copy."""
        return (ImageRef.parse(self.image).tag if self.image else None) or "latest"

    @property
    def upstream(self) -> tuple[str, ImageRef]:
        """The URL of an image's registry, and its name there. As for a Pod, a name without a host is Docker Hub's."""
        written = ImageRef.parse(self.image)
        host, ref = written.host, written.without_host().as_pulled()
        if not host or host in DOCKER_HUB:
            host, ref = DOCKER_HUB[0], ref if "/" in ref.repository else ref._replace(repository=f"library/{ref[0]}")
        return f"{'http' if self.plain_http else 'https'}://{host}", ref

    @property
    def file_name(self) -> str:
        """What oras calls the file."""
        last = unquote(urlsplit(self.url).path).rpartition("/")[2]
        return last if re.fullmatch(r"\w[-\w .+=@,()]{0,199}", last) else self.name


def repository_of(dataset: str, source: str) -> str:
    return f"{DATASETS_FOLDER}{dataset}/{source}"
