"""Cut a span out of a video with the system's ffmpeg."""

import shutil
from pathlib import Path
from typing import Any

import ffmpeg

from ..common.errors import UserError
from ..common.files import atomic
from .picture import Unreadable


def need_ffmpeg() -> None:
    if not shutil.which("ffmpeg"):
        raise UserError("Cutting clips needs the ffmpeg program. Install it, as with: apt install ffmpeg")


def cut_clip(source: Path, start: float, end: float, target: Path, height: int | None = None) -> None:
    """Write an MP4 that any browser plays. It is encoded again, as only that is accurate to the frame."""
    need_ffmpeg()
    library: Any = ffmpeg
    size = f"scale=-2:'2*trunc(min(ih,{height or 'ih'})/2)'"
    with atomic(target) as scratch:
        clip = library.input(f"file:{source.resolve()}", ss=f"{start:.3f}", t=f"{end - start:.3f}")
        options = {"vf": size, "pix_fmt": "yuv420p", "crf": 18, "preset": "veryfast", "movflags": "faststart"}
        output = clip.output(f"file:{scratch.resolve()}", format="mp4", vcodec="libx264", **options)
        try:
            output.global_args("-nostdin", "-loglevel", "error", "-abort_on", "empty_output").run(
                quiet=True, overwrite_output=True
            )
        except library.Error as error:
            cause = error.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise Unreadable(f"ffmpeg could not cut it: {cause}") from None
