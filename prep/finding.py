"""Find each video's file or folder of frames, in whatever layout it came."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from ..common.errors import UserError, listing
from ..video.files import is_video, walk


def find_media(root: Path, video_ids: Iterable[str], id_prefix: str = "") -> dict[str, Path]:
    """Match ids to media. An id may be a name or the end of a path, with or without the extension."""
    video_ids = list(video_ids)
    depths = {_spelling(video_id).count("/") for video_id in video_ids}
    by_name: defaultdict[str, list[Path]] = defaultdict(list)
    for path in walk(root):
        *folders, name = path.absolute().parts
        for last in {name} if path.is_dir() else {name, path.stem}:
            for depth in depths:
                by_name[_spelling("/".join([*folders, last][-depth - 1 :]))].append(path)

    found, names, clashes = {}, {}, []
    for video_id in video_ids:
        paths = by_name.get(_spelling(video_id)) or by_name.get(video_id.removeprefix(id_prefix), [])
        paths = [path for path in paths if path.is_dir() or is_video(path)]
        exact = [path for path in paths if path == root / video_id and path.is_file()]
        files = [path for path in paths if path.is_file()]  # a video wins over frames that were taken from it
        paths = list({path.resolve(): path for path in exact or files or paths}.values())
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


def _spelling(name: str) -> str:
    # macOS stores accents decomposed, and Windows writes paths with backslashes.
    return unicodedata.normalize("NFC", name).replace("\\", "/").removeprefix("./").lstrip("/")
