"""Find each video's file or folder of frames, in whatever layout it came."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from ..common.errors import UserError, listing
from ..common.formats import digest
from .frame_folder import FRAME_NAME, Media, numbered_frames, read_frame

# What lies beside videos under the same name. Any other extension may be a video.
SIDECARS = frozenset(
    {
        "ass",
        "srt",
        "ssa",
        "sub",
        "vtt",
        "csv",
        "json",
        "jsonl",
        "md",
        "nfo",
        "tsv",
        "txt",
        "xml",
        "xmp",
        "yaml",
    }
    | {
        "bmp",
        "jpeg",
        "jpg",
        "png",
        "thm",
        "webp",
        "aac",
        "flac",
        "m4a",
        "mp3",
        "opus",
        "wav",
        "aae",
        "description",
    }
    | {"h5", "npy", "npz", "pkl", "pt", "pth", "gz", "tar", "zip", "part", "ytdl"}
)
PROBE_BYTES = 1 << 16


def is_sidecar(name: str) -> bool:
    return name.rpartition(".")[2].lower() in SIDECARS or ".tar.gz." in name


def walk_media(root: Path) -> Iterator[Path]:
    """Every file that may be a video, and every folder of numbered frames."""
    visited = set()
    for folder, subfolders, files in os.walk(root, followlinks=True):
        real = os.path.realpath(folder)
        subfolders[:] = [] if real in visited else sorted(name for name in subfolders if name[0] != ".")
        if real not in visited:
            visited.add(real)
            videos = [name for name in files if name[0] != "." and not is_sidecar(name)]
            yield from (Path(folder, name) for name in sorted(videos))
            if not videos and any(map(FRAME_NAME.fullmatch, files)):
                yield Path(folder)


def find_media(root: Path, video_ids: Iterable[str], id_prefix: str = "") -> dict[str, Path]:
    """Match ids to media. An id may be a name or the end of a path, with or without the extension."""
    video_ids = list(video_ids)
    depths = {_spelling(video_id).count("/") for video_id in video_ids}
    by_name: defaultdict[str, list[Path]] = defaultdict(list)
    for path in walk_media(root):
        *folders, name = path.absolute().parts
        for last in {name} if path.is_dir() else {name, path.stem}:
            for depth in depths:
                by_name[_spelling("/".join([*folders, last][-depth - 1 :]))].append(path)

    found, names, clashes = {}, {}, []
    for video_id in video_ids:
        paths = by_name.get(_spelling(video_id)) or by_name.get(video_id.removeprefix(id_prefix), [])
        exact = [path for path in paths if path == root / video_id and path.is_file()]
        files = [path for path in paths if path.is_file()]  # a video wins over frames that were taken from it
        paths = list({path.resolve(): path for path in exact or files or paths if path.exists()}.values())
        if len(paths) > 1:
            clashes.append(f"{video_id}: {' and '.join(map(str, paths))}")
        elif paths:
            found[video_id] = paths[0]
            if (other := names.setdefault(paths[0], video_id)) != video_id:
                raise UserError(f"'{other}' and '{video_id}' both mean {paths[0]}. Use one name in the annotations.")
    if clashes:
        raise UserError(
            f"Several files match one video:\n{listing(clashes)}\n"
            "Remove one, or write the file's relative path in the annotations."
        )
    return found


def fingerprint(media: Media) -> str:
    """Changes when a video is replaced, but not when it is copied, and reads only a little of it."""
    if not isinstance(media, Path) or media.is_dir():
        names = [name for _, name in numbered_frames(media)]
        return digest(len(names), *(read_frame(media, names[at]) for at in (0, len(names) // 2, -1)))
    size, probes = media.stat().st_size, []
    with media.open("rb") as file:
        for offset in (0, size // 2, max(0, size - PROBE_BYTES)):
            file.seek(offset)
            probes.append(file.read(PROBE_BYTES))
    return digest(size, *probes)


def _spelling(name: str) -> str:
    # macOS stores accents decomposed, and Windows writes paths with backslashes.
    return unicodedata.normalize("NFC", name).replace("\\", "/").removeprefix("./").lstrip("/")
