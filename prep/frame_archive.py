"""Read folders of frames straight out of a tar.gz, as TVR's five million files exceed a usual quota."""

import io
import re
import tarfile
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path, PurePosixPath
from typing import Any

from zlib_ng import gzip_ng, zlib_ng

from ..common.errors import UserError
from ..video.frame_folder import FRAME_NAME, HeldFrames


def find_archive(root: Path) -> list[Path]:
    """The parts of the archive in a folder, in order: NAME.tar.gz.aa, .ab and so on, or one NAME.tar.gz."""
    paths = sorted(root.glob("*.tar.gz*"))
    return [path for path in paths if re.search(r"\.tar\.gz\.[a-z]{2}$", path.name)] or [
        path for path in paths if path.name.endswith(".tar.gz")
    ]


class Joined(io.RawIOBase):
    """Several files, read as one."""

    def __init__(self, paths: list[Path]) -> None:
        self.waiting, self.file = paths[1:], paths[0].open("rb", buffering=0)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not (count := self.file.readinto(buffer)) and self.waiting:
            self.file.close()
            self.file = self.waiting.pop(0).open("rb", buffering=0)
        return count or 0

    def close(self) -> None:
        self.file.close()
        super().close()


def archived_frames(parts: list[Path], video_ids: set[str]) -> Iterator[tuple[str, HeldFrames]]:
    """Each wanted folder as it comes by. It stops reading when all have come."""
    left = set(video_ids)
    if not left:
        return
    try:
        with Joined(parts) as raw, gzip_ng.open(raw) as plain, tarfile.open(fileobj=plain, mode="r|") as tar:  # pyright: ignore
            for folder, members in groupby(_frames_in(tar), lambda member: PurePosixPath(member.name).parent):
                if folder.name in left:
                    files = {PurePosixPath(each.name).name: tar.extractfile(each).read() for each in members}  # pyright: ignore
                    yield folder.name, HeldFrames(f"{folder} in {parts[0]}", files)
                    left.remove(folder.name)
                    if not left:
                        return
    except (tarfile.TarError, EOFError, zlib_ng.error, gzip_ng.BadGzipFile) as error:  # pyright: ignore
        raise UserError(
            f"{parts[0]} is damaged, or one of its parts is missing ({error}). Complete it and run the same command."
        ) from None


def _frames_in(tar: Any) -> Iterator[tarfile.TarInfo]:
    while member := tar.next():
        tar.members.clear()  # tarfile would remember every one
        if member.isfile() and FRAME_NAME.fullmatch(PurePosixPath(member.name).name):
            yield member
