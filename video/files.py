"""The one definition of a video, and a walk over those in a folder."""

import os
from collections import Counter
from collections.abc import Callable, Iterator
from mimetypes import MimeTypes
from pathlib import Path

from av.error import FFmpegError

from ..common.errors import Unreadable
from .frame_folder import FRAME_NAME
from .streams import open_video

VIDEO_SUFFIXES = frozenset(
    {"3g2", "3gp", "asf", "avi", "divx", "dv", "f4v", "flv", "gif", "h264", "h265", "hevc", "insv", "m2t", "m2ts"}
    | {"m2v", "m4v", "mkv", "mod", "mov", "mp4", "mpeg", "mpg", "mts", "mxf", "ogv", "qt", "rm", "rmvb", "tod", "ts"}
    | {"vob", "webm", "wmv"}
)
SUBTITLE_SUFFIXES = (".srt", ".vtt", ".ass", ".ssa")
# What lies beside videos, and need not be opened: subtitles, notes, pictures, sound, features and cameras' previews.
OTHER_SUFFIXES = frozenset(
    {"aae", "ass", "description", "flac", "gz", "h5", "jsonl", "lrf", "lrv", "m4a", "md", "nfo", "npy", "npz"}
    | {"part", "pkl", "pt", "pth", "ssa", "sub", "thm", "webp", "xmp", "yaml", "ytdl"}
    | {end[1:] for end, kind in MimeTypes().types_map[True].items() if not kind.startswith(("video", "application/o"))}
)
# Recycle bins, snapshots and previews, of NAS boxes and operating systems.
SYSTEM_FOLDERS = frozenset(
    {"#recycle", "#snapshot", "$recycle.bin", "@eadir", "@recently-snapshot", "@recycle", "@__thumb", "__macosx"}
    | {"lost+found", "network trash folder", "recycler", "system volume information"}
)
STILL_FORMATS = ("image2", "_pipe", "tty")  # FFmpeg also opens pictures, and text

SYSTEM, UNREADABLE = "hidden folders, recycle bins or previews", "folders that cannot be read"
OTHER_FILES, DANGLING = "files that are not videos", "links that lead nowhere"
EXCLUDED = "excluded files or folders"

Unwanted = Callable[[Path], bool]


def may_be_video(path: Path) -> bool:
    suffix = path.suffix[1:].lower()
    return suffix in VIDEO_SUFFIXES or not (suffix in OTHER_SUFFIXES or ".tar.gz." in path.name)


def is_video(path: Path) -> bool:
    """A usual extension makes it one, so that a damaged file is named. Under an unknown one, FFmpeg decides."""
    if not (may_be_video(path) and path.is_file()):
        return False
    if path.suffix[1:].lower() in VIDEO_SUFFIXES:
        return True
    try:
        container, stream = open_video(path)
    except FFmpegError, Unreadable, UnicodeError:
        return False
    with container:
        return (
            not container.format.name.endswith(STILL_FORMATS) and stream.frames != 1 and stream.codec_context.width > 0
        )


def walk(root: Path, skipped: Counter[str] | None = None, unwanted: Unwanted | None = None) -> Iterator[Path]:
    """Every file that may be a video, and every folder of numbered frames. The rest is counted in `skipped`."""
    visited, skipped = set(), Counter() if skipped is None else skipped
    for folder, subfolders, files in os.walk(root, followlinks=True, onerror=lambda _: skipped.update([UNREADABLE])):
        if (real := os.path.realpath(folder)) in visited:
            subfolders.clear()
            continue
        visited.add(real)
        if unwanted:
            skipped[EXCLUDED] += len(subfolders) + len(files)
            subfolders[:], files = (
                [n for n in names if not unwanted(Path(folder, n))] for names in (subfolders, files)
            )
            skipped[EXCLUDED] -= len(subfolders) + len(files)
        ordinary = sorted(name for name in subfolders if name[0] != "." and name.lower() not in SYSTEM_FOLDERS)
        skipped[SYSTEM] += len(subfolders) - len(ordinary)
        subfolders[:] = ordinary
        names = [name for name in files if name[0] != "." and not FRAME_NAME.fullmatch(name)]
        videos = list(filter(may_be_video, (Path(folder, name) for name in sorted(names))))
        skipped[OTHER_FILES] += sum(not name.lower().endswith(SUBTITLE_SUFFIXES) for name in files) - len(videos)
        yield from videos
        if not any(map(is_video, videos)) and any(map(FRAME_NAME.fullmatch, files)):
            yield Path(folder)


def video_files(root: Path, skipped: Counter[str] | None = None, unwanted: Unwanted | None = None) -> Iterator[Path]:
    skipped = Counter() if skipped is None else skipped
    for path in walk(root, skipped, unwanted):
        if is_video(path):
            yield path
        elif not path.is_dir():
            skipped[OTHER_FILES if path.exists() else DANGLING] += 1
