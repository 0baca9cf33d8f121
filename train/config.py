"""Settings as users write them: in a TOML file, or as NAME=VALUE in TOML's notation."""

import json
import tomllib
from pathlib import Path

from ..common.errors import UserError
from ..common.files import read_text
from ..common.formats import Json


def read_config(path: Path) -> Json:
    try:
        table = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise UserError(f'{path} is not valid TOML: {error}. Write lines like lr = 1e-4 or preset = "small".') from None
    return spelled(table)


def spelled(settings: Json) -> Json:
    return {_spelling(name): value for name, value in settings.items()}


def parse_assignment(text: str) -> Json:
    name, equals, value = text.partition("=")
    if not equals:
        raise UserError(f"--set takes NAME=VALUE, not '{text}'.")
    try:
        return {_spelling(name): tomllib.loads(f"value = {value}")["value"]}
    except tomllib.TOMLDecodeError:
        return {_spelling(name): value.strip()}  # a word needs no quotes here


def write_assignment(name: str, value: object) -> str:
    return f"{name}={json.dumps(value, separators=(',', ':'), ensure_ascii=False)}"


def _spelling(name: str) -> str:
    return name.strip().lower().replace("-", "_")
