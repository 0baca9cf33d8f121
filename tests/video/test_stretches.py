from pathlib import Path

import numpy as np
import pytest
from support import ffmpeg, write_video

from prvr.video import packets as packets_module
from prvr.video import stretches
from prvr.video.decode import scan_file
from prvr.video.picture import AS_JPEG
from prvr.video.sampler import ClipPlan, sample_clips
from prvr.video.timeline import merged

PLAN = ClipPlan(4, 2.0)
X264, X265 = "keyint=20:scenecut=0:", "keyint=20:log-level=0:pools=none:frame-threads=1:"
KINDS = {
    "closed.mp4": ("libx264", {"x264-params": X264}),
    "open.mp4": ("libx264", {"x264-params": X264 + "bframes=3:b-adapt=0:open-gop=1"}),
    "refresh.mp4": ("libx264", {"x264-params": X264 + "intra-refresh=1"}),
    "h264.mkv": ("libx264", {"x264-params": X264}),
    "h264.ts": ("libx264", {"x264-params": X264 + "bframes=3:b-adapt=0:open-gop=1"}),
    "h264.flv": ("libx264", {"x264-params": X264}),
    "raw.h264": ("libx264", {"x264-params": X264}),
    "hevc.mp4": ("libx265", {"x265-params": X265 + "open-gop=1"}),
    "mpeg4.avi": ("mpeg4", {"bf": "2"}),
    "mpeg2.mpg": ("mpeg2video", {"bf": "2"}),
    "vp9.webm": ("libvpx-vp9", {"g": "20", "deadline": "realtime"}),
}


@pytest.fixture(autouse=True)
def short_stretches(monkeypatch):
    monkeypatch.setattr(stretches, "FRAMES_A_STRETCH", 8)


def in_stretches(path):
    parts = [each.sample(path, AS_JPEG) for each in stretches.cut_into_stretches(scan_file(path), PLAN)]
    assert len(parts) >= 4
    return [clip for clips, _ in parts for clip in clips], [span for _, damaged in parts for span in damaged]


def assert_same(clips, whole):
    assert [(clip.start, clip.end) for clip in clips] == [(clip.start, clip.end) for clip in whole]
    np.testing.assert_allclose([clip.times for clip in clips], [clip.times for clip in whole], atol=1e-3)
    assert [clip.pictures for clip in clips] == [clip.pictures for clip in whole]


@pytest.mark.parametrize("name", KINDS)
def test_stretches_give_the_clips_of_the_whole(name, monkeypatch):
    path = write_video(Path(name), frames=500, rate=25, codec=KINDS[name][0], options=KINDS[name][1])
    sought, seek = [], packets_module._seek_to
    monkeypatch.setattr(packets_module, "_seek_to", lambda *given: sought.append(seek(*given)) or sought[-1])
    clips, damaged = in_stretches(path)
    assert_same(clips, sample_clips(path, PLAN))
    assert not damaged and (all(sought) or path.suffix in (".h264", ".mpg"))


def test_a_clock_that_restarts_goes_on():
    parts = [write_video(Path(f"{seed}.ts"), 250, 25, seed, options={"g": "20"}).read_bytes() for seed in range(2)]
    (path := Path("joined.ts")).write_bytes(b"".join(parts))
    assert_same(in_stretches(path)[0], sample_clips(path, PLAN))


def test_keyframes_only_at_the_start_make_one_stretch():
    path = write_video(Path("a.mp4"), frames=500, rate=25, options={"x264-params": "keyint=infinite:scenecut=0"})
    assert len(stretches.cut_into_stretches(scan_file(path), PLAN)) == 1


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts"])
def test_damage_is_left_out_as_from_the_whole(name):
    ffmpeg("-f", "lavfi", "-i", "testsrc2=s=160x120:r=25:d=40", "-g", 20, "-threads", 1, "-c:v", "libx264", name)
    content = bytearray((path := Path(name)).read_bytes())
    start, size = len(content) * 2 // 5, len(content) // 5
    path.write_bytes(content[:start] + bytes(size) + content[start + size :])
    whole, (clips, damaged) = sample_clips(path, PLAN), in_stretches(path)
    assert_same(clips, whole)
    found = merged([*map(tuple, damaged), *scan_file(path).timeline().damaged])
    np.testing.assert_allclose(found, whole[0].damaged, atol=2e-3)
