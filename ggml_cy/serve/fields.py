"""What the Pydantic models of all request bodies share."""

from collections.abc import Callable
from typing import Annotated, Any, ClassVar, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, Field, PlainValidator, ValidationError, ValidationInfo, model_validator

from ggml_cy._base.checks import checked_count, checked_flag, checked_mapping
from ggml_cy._base.errors import Error
from ggml_cy.serve.errors import Json, Refusal

T = TypeVar("T")

MAX_STOPS, MAX_STOP_LENGTH = 16, 256  # each is looked for at every token, while other requests wait


def checked_by(check: Callable[..., Any], *arguments: Any) -> PlainValidator:
    """For a check of the Python API, which takes a value, its field's name, and these arguments."""

    def validate(value: Any, info: ValidationInfo) -> Any:
        return check(value, info.field_name, *arguments)

    return PlainValidator(validate)


def between(least: int, most: int) -> PlainValidator:
    return checked_by(checked_count, least, most)


def _stops(given: Any, name: str) -> list[Any]:
    stops = given if isinstance(given, list) else [given]
    if len(stops) > MAX_STOPS or any(isinstance(stop, str) and len(stop) > MAX_STOP_LENGTH for stop in stops):
        raise Refusal(400, f"{name} can have up to {MAX_STOPS} strings of {MAX_STOP_LENGTH} characters", name)
    return stops


def _as_parts(given: Any) -> Any:
    return [{"type": "text", "text": given}] if isinstance(given, str) else given


Flag = Annotated[bool, checked_by(checked_flag)]
Object = Annotated[dict[str, Any], checked_by(checked_mapping)]
Stops = Annotated[list[Any] | None, checked_by(_stops)]
Items = Annotated[list[T], Field(fail_fast=True)]  # an error for each item of a long list would take seconds
Parts = Annotated[list[T], Field(fail_fast=True), BeforeValidator(_as_parts)]  # or a text, for one part


class Fields(BaseModel):
    """Null means that a field is left out, and one that is not declared is passed over.

    The model that is called checks the fields of type `Any`.
    """

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        names = (field.alias or name for name, field in cls.model_fields.items())
        return {name: given[name] for name in names if given.get(name) is not None}

    def given(self, *names: str) -> Json:
        """Those of these fields that the request has."""
        return {name: getattr(self, name) for name in names if name in self.model_fields_set}


def refuse_unobeyed(fields: Json, unobeyed: Json) -> None:
    """`unobeyed` has the fields that ask for an answer which we cannot give, each with the value that asks nothing."""
    for name, neutral in unobeyed.items():
        if fields.get(name) not in (None, neutral):
            raise Refusal(400, f"the field {name!r} is not supported", name)


def _refusal_for(failure: ValidationError) -> Exception:
    first = failure.errors(include_input=False)[0]
    if isinstance(cause := first.get("ctx", {}).get("error"), Error):  # one of our own, which Pydantic has wrapped
        return cause
    place = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in first["loc"]).removeprefix(".")
    problem = " is missing" if first["type"] == "missing" else f": {first['msg']:.200}"
    return Refusal(400, f"{place:.200}{problem}", place[:200])


class Body(Fields):
    unobeyed: ClassVar[Json] = {}

    model: Any = None

    @classmethod
    def read(cls, body: Json) -> Self:
        refuse_unobeyed(body, cls.unobeyed)
        try:
            return cls.model_validate(body)
        except ValidationError as failure:
            raise _refusal_for(failure) from None
