"""Compare a folder with what a library knows of it."""

from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from ..prep.media import fingerprint, walk_media

SUFFIXES = frozenset(
    {"3g2", "3gp", "asf", "avi", "divx", "dv", "f4v", "flv", "h264", "h265", "hevc", "m2t", "m2ts", "m2v", "m4v"}
    | {"mkv", "mov", "mp4", "mpeg", "mpg", "mts", "mxf", "ogv", "qt", "rm", "rmvb", "ts", "vob", "webm", "wmv"}
)


@dataclass(frozen=True)
class File:
    root: str
    path: str  # relative to the root
    size: int
    mtime: int  # nanoseconds
    source: str  # a fingerprint of its content, which a move or a copy keeps

    @property
    def id(self) -> str:
        return str(Path(self.root, self.path))


def known_files(videos: pd.DataFrame) -> list[File]:
    return [File(*row) for row in videos[list(File.__annotations__)].itertuples(index=False)]


def video_files(root: Path) -> list[Path]:
    return [path for path in walk_media(root) if path.suffix[1:].lower() in SUFFIXES and path.is_file()]


def survey(root: Path, paths: list[Path], known: list[File]) -> tuple[list[File], dict[str, str]]:
    """All that the library should hold after indexing `paths` under `root`, and why any cannot be read."""
    before, found, failures = {file.id: file for file in known}, [], {}
    for path in paths:
        try:
            str(path).encode()
            status, old = path.stat(), before.get(str(path))
            file = File(str(root), path.relative_to(root).as_posix(), status.st_size, status.st_mtime_ns, "")
            same = old and (old.size, old.mtime) == (file.size, file.mtime)
            found.append(replace(file, source=old.source if old and same else fingerprint(path)))
        except UnicodeEncodeError:
            failures[str(path)] = "its name is not valid Unicode; rename it"
        except OSError as error:
            failures[str(path)] = f"it cannot be read ({error.strerror})"

    # A root without videos may be an unmounted drive. It has moved only if most of its files are now here.
    absent = {other for other in {file.root for file in known} - {str(root)} if not _has_videos(Path(other))}
    here = {(file.path, file.source) for file in found}
    votes = Counter((file.root, (file.path, file.source) in here) for file in known)
    unmounted = {other for other in absent if votes[other, True] <= votes[other, False]}
    elsewhere = [
        file
        for file in known
        if file.root in unmounted or (file.root not in absent and not Path(file.id).is_relative_to(root))
    ]
    return sorted({file.id: file for file in (*elsewhere, *found)}.values(), key=lambda file: file.id), failures


def _has_videos(root: Path) -> bool:
    return any(path.suffix[1:].lower() in SUFFIXES for path in walk_media(root))
