"""The base of every wire type: strict, closed, immutable and camelCase."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from melra.contract.canonical import JsonObject

DAY_MS = 24 * 60 * 60 * 1000

EffectClass = Literal["read", "mutate", "destructive"]
Risk = Literal["low", "medium", "high", "critical"]
Trait = Literal["package-install", "network"]
PathText = Annotated[str, Field(min_length=1, max_length=4096)]
Sha256 = Annotated[str, Field(pattern=r"^[0-9a-fA-F]{64}$")]
Uuid = Annotated[str, Field(pattern=r"^[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}$")]


class Wire(BaseModel):
    model_config = ConfigDict(
        strict=True, extra="forbid", frozen=True, alias_generator=to_camel, defer_build=True
    )

    def to_json(self) -> JsonObject:
        """The wire form, in which an absent field is left out and never null."""
        return self.model_dump(mode="json", by_alias=True, exclude_none=True)

    def to_text(self) -> str:
        return self.model_dump_json(by_alias=True, exclude_none=True)


class Record(Wire):
    """A wire type that MELRA itself builds, so its Python field names are accepted too."""

    model_config = ConfigDict(validate_by_name=True)
