"""The JSON header that every stored artefact carries, and fingerprints of what it was made from."""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .errors import Damaged, UserError

Json = dict[str, Any]


@dataclass(frozen=True)
class Format:
    name: str
    version: int
    keys: tuple[str, ...] = ()  # that every such file has
    remedy: str = "Check the path, or copy it again."

    def dumps(self, content: Mapping[str, Any]) -> str:
        return json.dumps({"format": self.name, "version": self.version, **content}, indent=1) + "\n"

    def begins(self, content: bytes) -> bool:
        """Whether this is such a file, even one that is cut short."""
        return re.search(rb'"format":\s*"%b"' % self.name.encode(), content) is not None

    def loads(self, text: str | bytes, origin: Path | str) -> Json:
        try:
            content = json.loads(text)
            name, version = content.pop("format"), int(content.pop("version"))
        except ValueError, KeyError, TypeError, AttributeError:
            name, version, content = None, 0, {}
        if name != self.name:
            raise Damaged(f"{origin} is damaged or is not a {self.name} file. {self.remedy}")
        if version > self.version:
            raise UserError(
                f"{origin} has {self.name} version {version}, and this prvr reads up to version "
                f"{self.version}. Upgrade prvr."
            )
        if lacking := [key for key in self.keys if key not in content]:
            raise Damaged(f"{origin} is damaged: it has no '{lacking[0]}'. {self.remedy}")
        return content


def digest(*parts: object) -> str:
    """A short fingerprint of bytes and JSON values."""
    state = hashlib.sha256()
    for part in parts:
        state.update(part if isinstance(part, bytes) else json.dumps(part, sort_keys=True).encode())
    return state.hexdigest()[:16]


def as_number(name: str) -> int | str:
    """Benchmarks' own tools want their ids as integers."""
    return int(name) if re.fullmatch(r"0|[1-9][0-9]{0,17}", name) else name


def differences(stored: Mapping[str, Any], wanted: Mapping[str, Any]) -> list[str]:
    """A line for each wanted value that is not the stored one."""
    return [
        f"{key}: {stored.get(key)} there, {value} now"
        for key, value in wanted.items()
        if digest(stored.get(key)) != digest(value)
    ]
