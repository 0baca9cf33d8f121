"""Tell whether the frames that version 0.1.0 took from a file are right, without decoding them again."""

from pathlib import Path

import numpy as np

from .colour import has_alpha, is_hdr
from .frame_folder import FRAME_NAME
from .packets import scan
from .picture import aspect_of, central_square, crop_step, readable
from .sampler import ClipPlan
from .streams import open_video

SAME_SECONDS = 0.25  # packets only predict their frames' times


def was_sampled_rightly(media: Path, plan: ClipPlan, times: np.ndarray) -> bool:
    """It got some colours wrong, some clocks and some streams, and it passed over damage."""
    if media.is_dir():
        media = next(path for path in sorted(media.iterdir()) if FRAME_NAME.fullmatch(path.name))
        return _colours_were_right(media)
    with readable():
        packets = scan(media)
    timeline = packets.timeline()
    now = timeline.times[plan.choose(timeline)]
    same_times = now.shape == times.shape and np.allclose(now, times, rtol=0, atol=SAME_SECONDS)
    return same_times and not (timeline.damaged or packets.suspect.any()) and _colours_were_right(media)


def _colours_were_right(path: Path) -> bool:
    with readable():
        container, stream = open_video(path)
        with container:
            frame = next(container.decode(stream))
            width, _ = central_square(frame, aspect_of(stream.sample_aspect_ratio))
    return not (is_hdr(frame) or has_alpha(frame) or round((frame.width - width) / 2) % crop_step(frame))
