"""Settings are frozen dataclasses. This builds one from users' or stored values, checking each."""

from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import ConfigDict, TypeAdapter, ValidationError

from .errors import UserError

Settings = TypeVar("Settings")

STRICT = ConfigDict(extra="forbid", allow_inf_nan=False)


def checked(kind: type[Settings], values: Mapping[str, Any]) -> Settings:
    try:
        return TypeAdapter(kind).validate_python(values)
    except ValidationError as error:
        problem = error.errors()[0]
        name = next((part for part in reversed(problem["loc"]) if isinstance(part, str)), kind.__name__)
        if problem["type"] == "unexpected_keyword_argument":
            raise UserError(f"This prvr does not know the setting '{name}'. Upgrade prvr.") from None
        raise UserError(f"The setting {name} cannot be {problem['input']!r}: {problem['msg'].lower()}.") from None
