"""Compare a folder with what a library knows of it."""

import os
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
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

    @cached_property
    def id(self) -> str:
        return str(Path(self.root, self.path))


def is_under(name: str, folders: Iterable[str | Path]) -> bool:
    return any(f"{name}{os.sep}".startswith(str(folder).rstrip(os.sep) + os.sep) for folder in folders)


def spellings(path: str | Path) -> list[str]:
    """As a library may know it: its roots are resolved, while links inside them are not."""
    given = Path(path).expanduser()
    return [os.path.abspath(given), str(given.resolve()), str(given.parent.resolve() / given.name)]  # noqa: PTH100


def known_files(videos: pd.DataFrame) -> list[File]:
    return [File(*row) for row in videos[list(File.__annotations__)].itertuples(index=False)]


def survey(paths: dict[Path, Path], known: list[File], encoded: Collection[str]) -> tuple[list[File], dict[str, str]]:
    """The files at `paths`, which are given with their roots, and why any cannot be read.

    One is read through only if it looks like another.
    """
    before, found, failures = {file.id: file for file in known}, [], {}

    def look(path: Path, root: Path) -> File:
        str(path).encode()
        status, old = path.stat(), before.get(str(path))
        file = File(str(root), path.relative_to(root).as_posix(), status.st_size, status.st_mtime_ns, "")
        same = old and (old.size, old.mtime) == (file.size, file.mtime)
        return replace(file, source=old.source if old and same else glance(path))

    with progress("Looking at the videos", len(paths)) as advance:
        for path, root in paths.items():
            try:
                found.append(look(path, root))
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


def files_elsewhere(found: list[File], known: list[File], roots: Collection[Path]) -> list[File]:
    """The known files outside `roots` that stay in the results: all but those that have moved here.

    A root without videos may be an unmounted drive. It has moved only if most of its files are now here.
    """
    here, ids = {glance_in(file.source) for file in found}, {file.id for file in found}
    outside = [file for file in known if file.id not in ids]
    others = {file.root for file in outside} - set(map(str, roots))
    absent = {other for other in others if not any(video_files(Path(other)))}
    votes = Counter((file.root, glance_in(file.source) in here) for file in outside)
    moved = {other for other in absent if votes[other, True] > votes[other, False]}
    return [
        file
        for file in outside
        if file.root not in moved
        and (file.root in absent or not is_under(file.id, roots))
        and not (glance_in(file.source) in here and not Path(file.id).exists())
    ]
