"""From a decoded frame to what is stored: an upright, square-pixel, centre-cropped JPEG."""

from fractions import Fraction

import av
import av.filter
import numpy as np
import simplejpeg

SIZE = 224
QUALITY = 95  # CLIP notices JPEG's blocks: at 90 it retrieves measurably worse, and above 95 no better
MAX_PIXELS = 8192 * 8192
DECODER_OPTIONS = {"max_pixels": str(MAX_PIXELS)}


class Unreadable(Exception):
    """One video cannot be sampled. The message is the cause, without the file's name."""


class Squarer:
    """Turns one stream's frames into JPEGs, also where their size changes midway."""

    def __init__(self, pixel_aspect: Fraction | None = None) -> None:
        self.pixel_aspect = pixel_aspect or Fraction(1)
        self.graphs: dict[tuple[int, int, str], av.filter.Graph] = {}
        self.turn: np.ndarray | None = None

    def jpeg(self, frame: av.VideoFrame) -> bytes:
        shape = (frame.width, frame.height, frame.format.name)
        if shape not in self.graphs:
            self.graphs[shape] = self._crop_and_scale(frame)
        if self.turn is None:
            self.turn = _display_matrix(frame)
        self.graphs[shape].vpush(frame)
        pixels = self.graphs[shape].vpull().to_ndarray()
        # A central square can be turned after it is cut out, when it is small.
        (a, b), (c, d) = self.turn
        if abs(b) > abs(a):
            pixels, a, d = pixels.transpose(1, 0, 2), c, b
        pixels = np.ascontiguousarray(pixels[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1])
        return simplejpeg.encode_jpeg(pixels, QUALITY, colorsubsampling="420", fastdct=False)

    def _crop_and_scale(self, frame: av.VideoFrame) -> av.filter.Graph:
        side = min(frame.width * self.pixel_aspect, frame.height)
        graph = av.filter.Graph()
        graph.threads = 1
        source = f"video_size={frame.width}x{frame.height}:pix_fmt={frame.format.name}:time_base=1/1"
        graph.link_nodes(
            graph.add("buffer", f"{source}:colorspace={frame.colorspace}:range={frame.color_range}"),
            graph.add("crop", f"{round(side / self.pixel_aspect)}:{round(side)}:exact=1"),
            graph.add("scale", f"{SIZE}:{SIZE}:flags=bicubic"),
            graph.add("format", "rgb24"),
            graph.add("buffersink"),
        ).configure()
        return graph


def _display_matrix(frame: av.VideoFrame) -> np.ndarray:
    """[[a, b], [c, d]]: a player shows the stored pixel (x, y) at (ax + cy, bx + dy)."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    return np.eye(2) if matrix is None else np.frombuffer(bytes(matrix), np.int32).reshape(3, 3)[:2, :2]
