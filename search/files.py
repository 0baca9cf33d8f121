"""Compare a folder with what a library knows of it."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from ..common.console import progress
from ..video.files import video_files
from ..video.fingerprints import fingerprint, glance, glance_in, is_whole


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


def survey(
    root: Path, paths: list[Path], known: list[File], encoded: Collection[str]
) -> tuple[list[File], dict[str, str]]:
    """The files at `paths`, and why any cannot be read. One is read through only if it looks like another."""
    before, found, failures = {file.id: file for file in known}, [], {}

    def look(path: Path) -> File:
        str(path).encode()
        status, old = path.stat(), before.get(str(path))
        file = File(str(root), path.relative_to(root).as_posix(), status.st_size, status.st_mtime_ns, "")
        same = old and (old.size, old.mtime) == (file.size, file.mtime)
        return replace(file, source=old.source if old and same else glance(path))

    with progress("Looking at the videos", len(paths)) as advance:
        for path in paths:
            try:
                found.append(look(path))
            except UnicodeEncodeError:
                failures[str(path)] = "its name is not valid Unicode; rename it"
            except OSError as error:
                failures[str(path)] = f"it cannot be read ({error.strerror})"
            advance(1)
    alike = Counter(map(glance_in, [*(file.source for file in found), *filter(is_whole, encoded)]))
    unsure = [number for number, file in enumerate(found) if not is_whole(file.source) and alike[file.source] > 1]
    with progress("Reading moved and changed videos", len(unsure)) as advance:
        for number in unsure:
            try:
                found[number] = replace(file := found[number], source=fingerprint(Path(file.id), file.source))
            except OSError as error:
                failures[found[number].id] = f"it cannot be read ({error.strerror})"
            advance(1)
    return [file for file in found if file.id not in failures], failures


def files_elsewhere(root: Path, found: list[File], known: list[File]) -> list[File]:
    """The known files outside `root` that stay in the results: all but those that have moved here.

    A root without videos may be an unmounted drive. It has moved only if most of its files are now here.
    """
    here, ids = {glance_in(file.source) for file in found}, {file.id for file in found}
    outside = [file for file in known if file.id not in ids]
    absent = {other for other in {file.root for file in outside} - {str(root)} if not any(video_files(Path(other)))}
    votes = Counter((file.root, glance_in(file.source) in here) for file in outside)
    moved = {other for other in absent if votes[other, True] > votes[other, False]}
    return [
        file
        for file in outside
        if file.root not in moved
        and (file.root in absent or not Path(file.id).is_relative_to(root))
        and not (glance_in(file.source) in here and not Path(file.id).exists())
    ]
