"""Pictures and clips of results."""

import re
from pathlib import Path

import av
from av.error import FFmpegError

from ..common.errors import UserError
from ..common.formats import digest
from ..prep.cutting import cut_clip
from ..prep.picture import Squarer, Unreadable
from ..prep.timeline import open_video
from .library import Hit, Library


def thumbnail(path: Path, time: float) -> bytes:
    """A JPEG of the frame at a time, as the model saw it."""
    for seeking in (True, False):  # a raw stream has no index to seek by
        try:
            container, stream = open_video(path)
            with container:
                origin, rate, frame = (container.start_time or 0) / av.time_base, stream.guessed_rate or 25, None
                if seeking:
                    container.seek(round((origin + time) * av.time_base))
                for number, frame in enumerate(container.decode(stream)):
                    if (number / rate if frame.pts is None else frame.time - origin) >= time - 1e-3:
                        break
                if frame is not None:
                    return Squarer(stream.sample_aspect_ratio).jpeg(frame)
        except FFmpegError:
            continue
    raise Unreadable("it has no picture there")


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
                cut_clip(source, hit.start, hit.end, paths[-1])
        except Unreadable as cause:
            raise UserError(f"{source}: {cause}. Index its folder again.") from None
    return paths
