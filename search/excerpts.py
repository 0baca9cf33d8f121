"""Save results as clips."""

import re
from pathlib import Path

from ..common.errors import Unreadable, UserError
from ..common.formats import digest
from ..video.excerpt import write_excerpt
from .hits import Hit
from .library import Library


def clip_name(library: Library, video: str, start: float, end: float) -> str:
    name, content = re.sub(r"[^\w.-]+", "_", Path(video).stem)[:60], library.cache.videos["source"][library.rows[video]]
    return f"{name}_{start:.1f}-{end:.1f}_{digest(content)[:6]}.mp4"


def save_clips(library: Library, hits: list[Hit], folder: Path) -> list[Path]:
    """Cut each hit into an MP4. A name says what a clip holds, so one that is there already is left alone."""
    paths = []
    for hit in hits:
        source = library.file(hit.video)
        if source is None or not source.is_file():
            raise UserError(f"{hit.video} is not at hand to cut. --clips takes a library whose folder is mounted.")
        paths.append(folder / clip_name(library, hit.video, hit.start, hit.end))
        folder.mkdir(parents=True, exist_ok=True)
        try:
            if not paths[-1].exists():
                write_excerpt(source, hit.start, hit.end, paths[-1])
        except Unreadable as cause:
            raise UserError(f"{source}: {cause}. Index its folder again.") from None
    return paths
