"""Predicates that a request declares, and the items that record whether they held."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, SerializerFunctionWrapHandler, model_serializer

from melra.contract.canonical import MAX_SAFE_INTEGER
from melra.contract.wire import PathText, Record, Sha256, Wire

Integer = Annotated[int, Field(ge=-MAX_SAFE_INTEGER, le=MAX_SAFE_INTEGER)]
Text = Annotated[str, Field(max_length=10_000)]
Needle = Annotated[str, Field(min_length=1, max_length=10_000)]
Scalar = Text | bool | Integer | Annotated[float, Field(allow_inf_nan=False)] | None
ResultPath = Annotated[str, Field(min_length=1, max_length=512)]


class _Equality(Wire):
    path: ResultPath
    value: Scalar

    @model_serializer(mode="wrap")
    def _keep_null(self, serialize: SerializerFunctionWrapHandler) -> Any:
        # The one field on the wire where null is a value.
        return {**serialize(self), "value": self.value}


class ResultEquals(_Equality):
    type: Literal["result_equals"]


class HttpResourceMatches(_Equality):
    type: Literal["http_resource_matches"]
    url: PathText
    method: Literal["GET", "HEAD"] = "GET"
    timeout_ms: Annotated[int, Field(ge=100, le=60_000)] = 15_000


class Custom(Wire):
    type: Literal["custom"]
    verifier: Annotated[str, Field(pattern=r"^[a-z][a-z0-9_.-]{0,63}$")]
    params: Annotated[dict[ResultPath, Scalar], Field(max_length=50)] | None = None


class ResultContains(Wire):
    type: Literal["result_contains"]
    path: ResultPath
    value: Text


class ExitCode(Wire):
    type: Literal["exit_code"]
    value: Integer


class UrlMatches(Wire):
    type: Literal["url_matches"]
    pattern: Annotated[str, Field(min_length=1, max_length=2000)]


class PageContains(Wire):
    type: Literal["page_contains"]
    text: Needle
    path: ClassVar[str] = "text"


class FileExists(Wire):
    type: Literal["file_exists"]
    path: PathText


class FileAbsent(Wire):
    type: Literal["file_absent"]
    path: PathText


class FileHash(Wire):
    type: Literal["file_hash"]
    path: PathText
    sha256: Sha256


class FileContains(Wire):
    type: Literal["file_contains"]
    path: PathText
    text: Needle


ResultPredicate = ResultEquals | ResultContains | ExitCode | UrlMatches | PageContains
FilePredicate = FileExists | FileAbsent | FileHash | FileContains
Predicate = Annotated[
    ResultPredicate | FilePredicate | HttpResourceMatches | Custom, Field(discriminator="type")
]


class EvidenceItem(Record):
    type: str
    passed: bool
    summary: str
    # execution: the executor's own word. state: a second executor looked at the world.
    # independent: another system confirmed it. attested: an operator said so.
    strength: Literal["execution", "state", "independent", "attested"]
    inconclusive: bool | None = None
    source: str | None = None
    digest: str | None = None
