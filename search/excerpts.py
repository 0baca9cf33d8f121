"""Save results as clips."""

import re
from pathlib import Path

from ..common.errors import Unreadable, UserError
from ..common.formats import digest
from ..video.excerpt import write_excerpt
from .library import Hit, Library


def save_clips(library: Library, hits: list[Hit], folder: Path) -> list[Path]:
    """Cut each hit into an MP4. A name says what a clip holds, so one that is there already is left alone."""
    paths = []
    for hit in hits:
        source = library.file(hit.video)
        if source is None or not source.is_file():
            raise UserError(f"{hit.video} is not at hand to cut. --clips takes a library whose folder is mounted.")
        name, content = (
            re.sub(r"[^\w.-]+", "_", source.stem)[:60],
            library.cache.videos["source"][library.rows[hit.video]],
        )
        paths.append(folder / f"{name}_{hit.start:.1f}-{hit.end:.1f}_{digest(content)[:6]}.mp4")
        folder.mkdir(parents=True, exist_ok=True)
        try:
            if not paths[-1].exists():
                write_excerpt(source, hit.start, hit.end, paths[-1])
        except Unreadable as cause:
            raise UserError(f"{source}: {cause}. Index its folder again.") from None
    return paths
