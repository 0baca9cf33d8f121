"""Read a picture that someone searches by."""

import io

import av
import numpy as np
from av.error import FFmpegError

from ..common.errors import Unreadable
from .picture import DECODER_OPTIONS, MAX_PIXELS, Picture, Squarer

MAX_BYTES = 30_000_000
TOO_LARGE = f"it is over {MAX_BYTES // 10**6} MB. Save a smaller one"
# Other formats can name further files, or addresses.
OPTIONS = {"format_whitelist": "jpeg_pipe,png_pipe,webp_pipe,bmp_pipe,tiff_pipe,gif,gif_pipe,apng", **DECODER_OPTIONS}


def read_still(content: bytes, picture: Picture) -> np.ndarray:
    """Upright and squared, just as a video's frame is."""
    if len(content) > MAX_BYTES:
        raise Unreadable(TOO_LARGE)
    try:
        with av.open(io.BytesIO(content), "r", options=OPTIONS) as container:
            stream = container.streams.video[0]
            stream.codec_context.options = dict(DECODER_OPTIONS)
            return Squarer(None, picture).rgb(next(container.decode(stream)))
    except FFmpegError, IndexError, StopIteration:
        raise Unreadable(
            f"it is not a JPEG, PNG, WebP, BMP, TIFF or GIF picture of up to {MAX_PIXELS // 10**6} megapixels. "
            "Save it as a JPEG"
        ) from None
