"""Settings are frozen dataclasses. This builds one from users' or stored values, checking each."""

from collections.abc import Mapping
from typing import Any

from pydantic import ConfigDict, TypeAdapter, ValidationError

from .errors import UserError

STRICT = ConfigDict(extra="forbid", allow_inf_nan=False)


def checked[Settings](kind: type[Settings], values: Mapping[str, Any], origin: object = None) -> Settings:
    """`origin` is the file that the values are from, if any."""
    try:
        return TypeAdapter(kind).validate_python(values)
    except ValidationError as error:
        problem = error.errors()[0]
        name = next((part for part in reversed(problem["loc"]) if isinstance(part, str)), kind.__name__)
        if problem["type"] == "unexpected_keyword_argument":
            cause = f"This prvr does not know the setting '{name}'. Upgrade prvr."
        else:
            cause = f"The setting {name} cannot be {problem['input']!r}: {problem['msg'].lower()}."
        raise UserError(f"{origin}: {cause}" if origin else cause) from None
