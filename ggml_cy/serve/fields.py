"""What the Pydantic models of all request bodies share. Their checks and messages are those of the Python API."""

from collections.abc import Callable
from typing import Annotated, Any, Self

from pydantic import BaseModel, PlainValidator, ValidationError, ValidationInfo

from ggml_cy._base.checks import checked_count, checked_flag, checked_mapping
from ggml_cy.serve.errors import Refusal


def checked_by(check: Callable[..., Any], *arguments: Any) -> PlainValidator:
    """For a function that takes a value, its field's name, and these arguments."""

    def validate(value: Any, info: ValidationInfo) -> Any:
        return check(value, info.field_name, *arguments)

    return PlainValidator(validate)


def between(least: int, most: int) -> PlainValidator:
    return checked_by(checked_count, least, most)


Flag = Annotated[bool, checked_by(checked_flag)]
Object = Annotated[dict[str, Any], checked_by(checked_mapping)]


class Body(BaseModel):
    """A field that is not declared is refused by name, and null means that a field is left out.

    The model that is called checks the fields of type `Any`.
    """

    model: Any = None
    user: Any = None  # a label, which changes nothing

    @classmethod
    def refuse_unknown(cls, body: dict[str, Any]) -> None:
        """Pydantic's extra="forbid" makes an error for each, which takes seconds if a body is full of them."""
        for name, value in body.items():
            if value is not None and name not in cls.model_fields:
                raise Refusal(400, f"the field {name!r:.60} is not supported", name[:60])

    @classmethod
    def read(cls, body: dict[str, Any]) -> Self:
        given = {name: body[name] for name in cls.model_fields if body.get(name) is not None}
        try:
            fields = cls.model_validate(given)
        except ValidationError as failure:
            first = failure.errors(include_input=False)[0]
            if first["type"] == "missing":
                name = str(first["loc"][0])
                raise Refusal(400, f"{name} is missing", name) from None
            raise first["ctx"]["error"] from None  # one of our own, which Pydantic has wrapped
        cls.refuse_unknown(body)
        return fields
