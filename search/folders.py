"""The folders that a user names, less what is excluded from them."""

import glob
from collections import Counter
from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from ..common.console import say
from ..common.errors import UserError
from ..video.files import video_files


class Exclusions:
    """Patterns, by the folder that they were given for. One with a slash is a path from there; any other is a name."""

    def __init__(self, stored: dict[str, list[str]], roots: Sequence[Path], given: Sequence[str] | None) -> None:
        self.unused = {_tidy(pattern) for pattern in given or []} - {""}
        self.given = {str(root): {_from(root, pattern): pattern for pattern in sorted(self.unused)} for root in roots}
        new = {} if given is None else {root: list(patterns) for root, patterns in self.given.items()}
        self.patterns = {root: patterns for root, patterns in (stored | new).items() if patterns}

    def __call__(self, path: Path) -> bool:
        matching = [
            (root, pattern)
            for root, patterns in self.patterns.items()
            if path.is_relative_to(root)
            for pattern in patterns
            if _matches(path.relative_to(root), pattern)
        ]
        self.unused -= {self.given.get(root, {}).get(pattern) for root, pattern in matching}
        return bool(matching)


def describe_exclusion(root: str, pattern: str) -> str:
    return str(Path(root, pattern.lstrip("/"))) if "/" in pattern else f"{pattern}, anywhere under {root}"


def _tidy(pattern: str) -> str:
    return pattern.strip().rstrip("/")


def _from(root: Path, pattern: str) -> str:
    """A path as the shell completes it becomes one from the root."""
    path = Path(pattern).expanduser()
    path = path.parent.resolve() / path.name
    if "/" not in pattern or not path.is_relative_to(root) or not path.parent.exists():
        return pattern
    return "/" + (glob.escape if path.exists() else str)(path.relative_to(root).as_posix())


def _matches(path: Path, pattern: str) -> bool:
    name, pattern = (path.as_posix() if "/" in pattern else path.name).casefold(), pattern.lstrip("/").casefold()
    return name == pattern or fnmatchcase(name, pattern)


def find_videos(roots: Sequence[Path], exclusions: Exclusions, known_roots: Collection[str]) -> dict[Path, Path]:
    """Each video's root. A known root without videos may be an unmounted drive, and does not stop the others."""
    skipped, videos, empty = Counter[str](), {}, []
    for root in roots:
        found = list(video_files(root, skipped, exclusions if exclusions.patterns else None))
        videos |= dict.fromkeys(found, root)
        empty += [] if found else [root]
    for root in empty:
        if not videos or str(root) not in known_roots:
            way = "check --exclude" if str(root) in exclusions.patterns else "mount it"
            raise UserError(f"There are no videos under {root}, so nothing was changed. Check the path, or {way}.")
        say(f"{root} has no videos now, and may be unmounted. The library keeps those that it had.")
    if +skipped:
        say(f"Passed over: {'; '.join(f'{kind} ({count:,})' for kind, count in (+skipped).items())}.")
    for pattern in sorted(exclusions.unused):
        say(f"--exclude '{pattern}' matches nothing so far.")
    return videos
