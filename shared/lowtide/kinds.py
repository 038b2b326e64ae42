"""A kind of object, as a config or profile file names it."""

from functools import cached_property

from pydantic import Field

from lowtide.documents import Model
from lowtide.resources import Resource


class KindName(Model):
    api_version: str = Field(pattern=r"^([a-z0-9.-]+/)?v[a-z0-9]+$")
    kind: str = Field(pattern="^[A-Za-z0-9]+$")
    plural: str = Field(pattern="^[a-z0-9-]+$")

    @cached_property
    def resource(self) -> Resource:
        return Resource(self.api_version, self.kind, self.plural)
