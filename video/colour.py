"""The colours that an ordinary screen shows for HDR video, and for video with transparency."""

from functools import cache

import av
import numpy as np
from PIL import Image, ImageFilter

PQ, HLG = 16, 18  # H.273's numbers for the two HDR transfers
BT709, UNSPECIFIED, BT2020 = 1, 2, 9
WHITE_NITS, HLG_PEAK_NITS = 203, 1000  # as BT.2408 has them
KNEE = 0.75  # of white: darker colours keep their light, and brighter ones share what is left
TABLE_SIDE = 65
GROUND = (128, 128, 128)  # behind transparent pixels; black and white shapes both show on it
BT2020_TO_BT709 = np.array([[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]])


def is_hdr(frame: av.VideoFrame) -> bool:
    return frame.color_trc in (PQ, HLG)


def has_alpha(frame: av.VideoFrame) -> bool:
    return frame.format.has_palette or any(component.is_alpha for component in frame.format.components)


def known_matrix(frame: av.VideoFrame) -> int:
    """FFmpeg's scaler refuses the rare matrices. The nearest that it knows stands in for them."""
    if frame.colorspace in (10, 14):  # constant-luminance BT.2020 and ICtCp
        return BT2020
    return frame.colorspace if frame.colorspace in (0, 1, 4, 5, 6, 7, 9) else UNSPECIFIED


def over_ground(rgba: np.ndarray) -> np.ndarray:
    layer = Image.fromarray(rgba)
    picture = Image.new("RGB", layer.size, GROUND)
    picture.paste(layer, mask=layer)
    return np.asarray(picture)


def tone_mapped(rgb: np.ndarray, transfer: int, primaries: int) -> np.ndarray:
    return np.asarray(Image.fromarray(rgb).filter(_tone_table(transfer, primaries != BT709)))


@cache
def _tone_table(transfer: int, wide: bool) -> ImageFilter.Color3DLUT:
    """FFmpeg's own tone mapping takes seconds to set up for each file, and dims ordinary colours."""
    blue, green, red = np.indices([TABLE_SIDE] * 3).reshape(3, -1) / (TABLE_SIDE - 1)
    light = (_pq_nits if transfer == PQ else _hlg_nits)(np.stack([red, green, blue], -1)) / WHITE_NITS
    light = (light @ BT2020_TO_BT709.T).clip(0) if wide else light
    excess = (light - KNEE).clip(0) / (1 - KNEE)
    light = light.clip(max=KNEE) + (1 - KNEE) * excess / (1 + excess)
    return ImageFilter.Color3DLUT(TABLE_SIDE, (light ** (1 / 2.4)).astype(np.float32))


def _pq_nits(signal: np.ndarray) -> np.ndarray:
    """BT.2100, table 4."""
    root = signal ** (1 / 78.84375)
    return 10_000 * ((root - 0.8359375).clip(0) / (18.8515625 - 18.6875 * root)) ** (1 / 0.1593017578125)


def _hlg_nits(signal: np.ndarray) -> np.ndarray:
    """BT.2100, table 5, with the display's gamma on each colour apart, as FFmpeg's zscale has it."""
    scene = np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12)
    return HLG_PEAK_NITS * scene**1.2
