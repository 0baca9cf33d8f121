"""From a decoded frame to the picture that a player shows: upright, with square pixels and ordinary colours."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import av
import av.filter
import numpy as np
import simplejpeg
from av import AVRational
from av.error import FFmpegError

from ..common.errors import Unreadable
from .colour import UNSPECIFIED, has_alpha, is_hdr, known_matrix, over_ground, tone_mapped

SIZE = 224
QUALITY = 95  # CLIP notices JPEG's blocks: at 90 it retrieves measurably worse, and above 95 no better
MAX_PIXELS = 8192 * 8192
DECODER_OPTIONS: dict[str, Any] = {"max_pixels": str(MAX_PIXELS)}


@contextmanager
def readable() -> Iterator[None]:
    try:
        yield
    except FFmpegError as error:
        raise Unreadable(f"it is damaged or not a video ({error.strerror})") from None


def aspect_of(stated: AVRational | None) -> Fraction:
    """Pixels are square unless a stream says otherwise."""
    return Fraction(stated.num, stated.den) if stated else Fraction(1)


class Screen:
    """Shows one stream's frames at one size, also where their own size or format changes midway."""

    def __init__(self, pixel_aspect: AVRational | None = None, max_height: int | None = None) -> None:
        self.pixel_aspect, self.max_height = aspect_of(pixel_aspect), max_height
        self.graphs: dict[str, av.filter.Graph] = {}
        self.turn: np.ndarray | None = None
        self.size: str | None = None

    def rgb(self, frame: av.VideoFrame) -> np.ndarray:
        if self.turn is None:
            self.turn = _display_matrix(frame)
        pixels = self._scaled(frame)
        pixels = over_ground(pixels) if has_alpha(frame) else pixels
        pixels = tone_mapped(pixels, frame.color_trc, frame.color_primaries) if is_hdr(frame) else pixels
        (a, b), (c, d) = self.turn  # last, when the picture is small
        if abs(b) > abs(a):
            pixels, a, d = pixels.transpose(1, 0, 2), c, b
        return np.ascontiguousarray(pixels[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1])

    def jpeg(self, frame: av.VideoFrame) -> bytes:
        return as_jpeg(self.rgb(frame))

    def geometry(self, frame: av.VideoFrame) -> list[tuple[str, str]]:
        """FFmpeg's filters from a stored frame to the size that is shown. Encoders want even sides."""
        if self.size is None:
            sides = np.array([float(frame.width * self.pixel_aspect), frame.height])
            shrink = min(1, (self.max_height or np.inf) / sides[0 if frame.rotation % 180 else 1])
            self.size = ":".join(str(max(2, 2 * round(shrink * side / 2))) for side in sides)
        return [("scale", f"{self.size}:flags=bicubic")]

    def _scaled(self, frame: av.VideoFrame) -> np.ndarray:
        tags = frame.colorspace, frame.color_trc, frame.color_primaries
        # The scaler only undoes the matrix, yet refuses transfers and primaries that it does not know.
        frame.colorspace, frame.color_trc, frame.color_primaries = known_matrix(frame), UNSPECIFIED, UNSPECIFIED
        source = f"video_size={frame.width}x{frame.height}:pix_fmt={frame.format.name}:time_base=1/1"
        source += f":colorspace={frame.colorspace}:range={frame.color_range}"
        if source not in self.graphs:
            graph = self.graphs[source] = av.filter.Graph()
            graph.threads = 1
            filters = [("buffer", source), *self.geometry(frame), ("format", "rgba" if has_alpha(frame) else "rgb24")]
            graph.link_nodes(*(graph.add(*each) for each in filters), graph.add("buffersink")).configure()
        self.graphs[source].vpush(frame)
        frame.colorspace, frame.color_trc, frame.color_primaries = tags
        return self.graphs[source].vpull().to_ndarray()


@dataclass(frozen=True)
class Picture:
    """The square that a model takes."""

    size: int = SIZE
    fit: str = "crop"  # to the centre; or "squash", the whole picture; or "crop-wide", which squashes only portraits

    def __str__(self) -> str:
        return f"{'squashed' if self.fit == 'squash' else 'cropped'} to {self.size} x {self.size}"

    def for_search(self) -> Picture:
        return Picture(self.size, "crop-wide" if self.fit == "crop" else self.fit)


USUAL = Picture()


class Squarer(Screen):
    def __init__(self, pixel_aspect: AVRational | None = None, picture: Picture = USUAL) -> None:
        super().__init__(pixel_aspect)
        self.picture = picture

    def geometry(self, frame: av.VideoFrame) -> list[tuple[str, str]]:
        scale = "scale", f"{self.picture.size}:{self.picture.size}:flags=bicubic"
        stored_aspect = frame.width * self.pixel_aspect / frame.height
        portrait = stored_aspect > 1 if frame.rotation % 180 else stored_aspect < 1
        if self.picture.fit == "squash" or (self.picture.fit == "crop-wide" and portrait):
            return [scale]
        width, height = central_square(frame, self.pixel_aspect)
        x, y = round((frame.width - width) / 2), round((frame.height - height) / 2)
        return [("crop", f"{width}:{height}:{x - x % crop_step(frame)}:{y}:exact=1"), scale]


def as_jpeg(pixels: np.ndarray) -> bytes:
    return simplejpeg.encode_jpeg(pixels, QUALITY, colorsubsampling="420", fastdct=False)


@dataclass(frozen=True)
class Keeping:
    """What becomes of the frames that are sampled."""

    picture: Picture = USUAL
    store: Callable[[np.ndarray], Any] = as_jpeg

    def of_stream(self, pixel_aspect: AVRational | None = None) -> Callable[[av.VideoFrame], Any]:
        squarer = Squarer(pixel_aspect, self.picture)
        return lambda frame: self.store(squarer.rgb(frame))


AS_JPEG = Keeping()


def central_square(frame: av.VideoFrame, pixel_aspect: Fraction) -> tuple[int, int]:
    """Its width and height in stored pixels."""
    side = min(frame.width * pixel_aspect, frame.height)
    return max(1, round(side / pixel_aspect)), max(1, round(side))


def crop_step(frame: av.VideoFrame) -> int:
    """A crop must start at a whole colour sample, unless each of those is a single byte in a plane of its own."""
    bytewise = len({part.plane for part in frame.format.components if part.bits <= 8}) >= 3
    return 1 if bytewise else 4 // frame.format.chroma_width(4)


def _display_matrix(frame: av.VideoFrame) -> np.ndarray:
    """[[a, b], [c, d]]: a player shows the stored pixel (x, y) at (ax + cy, bx + dy)."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    return np.eye(2) if matrix is None else np.frombuffer(bytes(matrix), np.int32).reshape(3, 3)[:2, :2]
