import io
from pathlib import Path

import av
import numpy as np
from support import ffmpeg

from prvr.video.pieces import SECONDS, convert_piece


def test_pieces_join_without_a_gap_or_a_click_and_are_silent_where_the_sound_ends():
    sources = ["-f", "lavfi", "-i", "testsrc=s=96x64:r=24000/1001:d=15", "-f", "lavfi", "-i", "sine=443:d=10"]
    ffmpeg(*sources, "-c:v", "mpeg4", "-c:a", "pcm_s16le", "a.mov")
    pieces, decoder, samples = [convert_piece(Path("a.mov"), number, 15.0) for number in range(3)], None, []
    for piece in pieces:
        with av.open(io.BytesIO(piece)) as container:
            frames = list(container.decode(video=0))
            end = frames[-1].time + float(frames[-1].duration * frames[-1].time_base)
        assert frames[0].time == 0 and abs(end - (2.2 if piece is pieces[-1] else SECONDS)) < 0.042
        container = av.open(io.BytesIO(piece))
        decoder = decoder or container.streams.audio[0].codec_context
        samples += [frame.to_ndarray()[0] for p in container.demux(audio=0) if p.size for frame in decoder.decode(p)]
    sound, seam = np.concatenate(samples), int(SECONDS * 48_000)
    assert abs(len(sound) / 48_000 - 15) < 0.03 and abs(sound[11 * 48_000 :]).max() < 1e-3
    steps = abs(np.diff(sound))
    assert steps[seam - 2000 : seam + 2000].max() < 1.5 * steps[48_000:96_000].max()
    assert np.lib.stride_tricks.sliding_window_view(abs(sound[seam - 2000 : seam + 2000]), 120).max(1).min() > 0.06
