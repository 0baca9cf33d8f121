import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import av
import numpy as np
import pytest
import simplejpeg
from PIL import Image
from support import SHARED, ffmpeg, moving_picture, write_frames, write_video

from prvr.common.errors import Unreadable
from prvr.video import decode
from prvr.video.packets import scan
from prvr.video.picture import Squarer
from prvr.video.sampler import ClipPlan, sample_clips

X265 = "log-level=none:keyint=20:pools=none:"
KINDS = {
    "h264.mp4": ("libx264", {"x264-params": "keyint=20:bframes=3:b-adapt=0"}),
    "h264.mkv": ("libx264", {"x264-params": "keyint=20:bframes=3:b-adapt=0"}),
    "h264.ts": ("libx264", {"x264-params": "keyint=20:bframes=3:b-adapt=0"}),
    "h264.avi": ("libx264", {"x264-params": "keyint=20:bframes=3:b-adapt=0"}),
    "raw.h264": ("libx264", {}),
    "open-gop.mp4": ("libx264", {"x264-params": "keyint=20:bframes=3:b-adapt=0:open-gop=1"}),
    "intra-refresh.mp4": ("libx264", {"x264-params": "keyint=20:intra-refresh=1"}),
    "hevc-open.mp4": ("libx265", {"x265-params": X265 + "open-gop=1"}),
    "hevc-closed.mp4": ("libx265", {"x265-params": X265 + "open-gop=0"}),
    "hevc-open.ts": ("libx265", {"x265-params": X265 + "open-gop=1"}),
    "hevc-layers.mkv": ("libx265", {"x265-params": X265 + "open-gop=1:temporal-layers=3"}),
    "mpeg4.avi": ("mpeg4", {"bf": "2"}),
    "vp9.webm": ("libvpx-vp9", {"g": "20", "deadline": "realtime"}),
    "av1.mp4": ("libsvtav1", {"g": "20", "preset": "12"}),
}


def write_kind(name):
    """On a thread of its own: for root, SVT-AV1 leaves its thread at real-time priority, which starves other work."""
    codec, options = KINDS[name]
    with ThreadPoolExecutor(1) as apart:
        return apart.submit(write_video, Path(name), frames=75, rate=25, codec=codec, options=options).result()


def sample(media, count, frame_rate=None):
    return sample_clips(media, ClipPlan(count), frame_rate)


def full_decode(path):
    with av.open(str(path)) as container:
        stream = container.streams.best("video")
        squarer = Squarer(stream.sample_aspect_ratio)
        return [squarer.jpeg(frame) for frame in container.decode(stream)]


@pytest.mark.parametrize("name", KINDS)
def test_frames_and_times_are_those_of_a_full_decode(name):
    path = write_kind(name)
    every = full_decode(path)
    for count in (1, 2, 4, 7, 13, 32, 96):
        (clip,) = sample(path, count)
        indices = [(2 * segment + 1) * 75 // (2 * count) for segment in range(count)]
        assert clip.pictures == [every[index] for index in indices]
        assert np.subtract(clip.times, clip.start) == pytest.approx(
            np.divide(indices, 25), abs=0.041 * ("avi" in name) + 1e-6
        )


def test_ordinary_files_are_not_decoded_in_full(monkeypatch):
    monkeypatch.setattr(decode, "decode_straight", None)
    for name in ("h264.mp4", "h264.mkv", "h264.ts", "hevc-closed.mp4", "hevc-open.mp4", "vp9.webm", "av1.mp4"):
        path = write_kind(name)
        assert [len(sample(path, count)[0].pictures) for count in (2, 4, 75)] == [2, 4, 75]


def test_a_stream_that_starts_between_keyframes():
    whole = write_video(
        Path("whole.mp4"), frames=60, rate=25, options={"x264-params": "keyint=20:bframes=0:scenecut=0"}
    )
    with av.open(str(whole)) as source, av.open("cut.mkv", "w") as cut:
        stream = cut.add_stream_from_template(source.streams.video[0])
        for packet in list(source.demux())[5:-1]:
            packet.stream = stream
            cut.mux(packet)
    assert not scan(Path("cut.mkv")).groups_stand_alone
    assert sample(Path("cut.mkv"), 40)[0].pictures == full_decode(whole)[20:]


def assert_as_ffmpeg_shows(path):
    """Against the system's ffmpeg, which shares no code with the sampler's choice of frames or geometry."""
    square = "showinfo,scale='max(224,224*dar)':'max(224,224/dar)':flags=bicubic,format=rgb24,crop=224:224"
    output = ffmpeg("-i", path, "-an", "-sn", "-vf", square, "-fps_mode", "passthrough", "-f", "rawvideo", "-")
    pictures = np.frombuffer(output.stdout, np.uint8).reshape(-1, 224, 224, 3)
    times = np.array(re.findall(rb"pts_time:(\S+)", output.stderr), float)[: len(pictures)]
    (clip,) = sample(path, 8)
    # Versions of FFmpeg place colour samples half a pixel apart, which shows once a tiny picture is enlarged.
    tolerance = 6 if int(re.search(rb" s:(\d+)x", output.stderr)[1]) <= 64 else 3.5
    assert clip.start <= times[0] + 1e-3 and times[-1] <= clip.end + 0.04
    for time, jpeg in zip(clip.times, clip.pictures):
        # An AVI has no presentation times, and ffmpeg's guess is a frame later than PyAV's.
        # Its versions also differ by 7 ms on where a file with Opus sound starts.
        near = np.flatnonzero(abs(times - time) < (0.04 if path.suffix == ".avi" else 0.01))
        coarse = [
            np.asarray(Image.fromarray(x).reduce(8), float) for x in (simplejpeg.decode_jpeg(jpeg), *pictures[near])
        ]
        assert min(abs(coarse[0] - theirs).mean() for theirs in coarse[1:]) < tolerance


@pytest.mark.shared
def test_every_odd_file_gives_what_ffmpeg_shows(subtests):
    paths = sorted((SHARED / "videos/odd").iterdir())
    assert len(paths) >= 15
    for path in paths:
        if "hdr" in path.name:  # ffmpeg alone does not tone-map
            continue
        with subtests.test(path.name):
            assert_as_ffmpeg_shows(path)


@pytest.mark.shared
def test_skipping_changes_no_pixel_of_real_files():
    for path in [*sorted(SHARED.glob("videos/[ak]*/*.mp4")), SHARED / "videos/charades/OB660.mp4"]:
        packets = scan(path)
        indices = np.arange(3, packets.shown.sum(), 29)
        _, skipped = decode.sample_file(path, lambda timeline, indices=indices: indices)
        assert skipped == decode.decode_straight(path, packets, indices)[1]


@pytest.mark.parametrize(
    ("degrees", "mirrored"), [(90, False), (180, False), (-90, False), (0, True), (90, True), (180, True)]
)
def test_rotated_and_mirrored_videos_are_upright(degrees, mirrored):
    picture = moving_picture(0)
    with av.open("turned.mp4", "w") as container:
        stream = container.add_stream("libx264", 1, {"crf": "5"})
        stream.codec_context.height, stream.codec_context.width = picture.shape[:2]
        stream.set_display_rotation(degrees, hflip=mirrored)
        container.mux([*stream.encode(av.VideoFrame.from_ndarray(picture)), *stream.encode()])
    shown = np.rot90(picture[:, 16:80], degrees // 90)[:, :: -1 if mirrored else 1]
    expected = np.asarray(Image.fromarray(shown).resize((224, 224)), float)
    assert abs(simplejpeg.decode_jpeg(sample(Path("turned.mp4"), 1)[0].pictures[0]) - expected).mean() < 6


def test_a_short_folder_of_frames_repeats_them_evenly():
    (clip,) = sample(write_frames(Path("frames"), 3), 6, frame_rate=3)
    assert (clip.times, clip.end) == ([0, 0, 0.333, 0.333, 0.667, 0.667], 1)
    expected = np.asarray(Image.fromarray(moving_picture(2)[:, 16:80]).resize((224, 224)), float)
    assert abs(simplejpeg.decode_jpeg(clip.pictures[-1]) - expected).mean() < 4


def test_a_gap_or_a_damaged_frame_in_a_folder_is_named():
    folder = write_frames(Path("frames"), 4)
    (folder / "00002.jpg").write_bytes((folder / "00002.jpg").read_bytes()[:1200])
    with pytest.raises(Unreadable, match=r"00002\.jpg is damaged"):
        sample(folder, 4, 3)
    (folder / "00002.jpg").unlink()
    with pytest.raises(Unreadable, match=r"gap.*00001\.jpg"):
        sample(folder, 4, 3)


@pytest.mark.parametrize(
    ("name", "muxer", "cause"),
    [
        ("a.mp4", {}, "damaged"),
        ("a.mp4", {"movflags": "faststart"}, "cut short"),
        ("a.mkv", {}, "cut short"),
        ("a.avi", {}, "cut short"),
    ],
)
def test_a_truncated_file_is_refused(name, muxer, cause):
    path = write_video(Path(name), frames=150, rate=25, muxer=muxer)
    path.write_bytes(path.read_bytes()[: int(0.6 * path.stat().st_size)])
    with pytest.raises(Unreadable, match=cause):
        sample(path, 4)


def test_sound_alone_is_refused_and_sound_that_outlasts_the_picture_is_not():
    ffmpeg("-f", "lavfi", "-i", "sine=d=9", "sound.mp4")
    with pytest.raises(Unreadable, match="no video stream"):
        sample(Path("sound.mp4"), 4)
    ffmpeg("-i", write_video(Path("a.mp4")), "-i", "sound.mp4", "-c", "copy", "both.mkv")
    assert sample(Path("both.mkv"), 4)[0].end == pytest.approx(4, abs=0.05)


def test_frames_past_the_limit_are_refused_undecoded():
    frame = Image.new("L", (8200, 8200))
    Path("frames").mkdir(), frame.save("frames/1.jpg")
    ffmpeg("-f", "lavfi", "-i", "color=s=64x64:d=0.2", "-c:v", "mjpeg", "small.mkv")
    with av.open("small.mkv") as source, av.open("huge.mkv", "w") as huge:
        packet = av.Packet(Path("frames/1.jpg").read_bytes())
        packet.stream, packet.pts = huge.add_stream_from_template(source.streams.video[0]), 0
        huge.mux(packet)
    for media in ("frames", "huge.mkv"):
        with pytest.raises(Unreadable, match="over 67,108,864 pixels"):
            sample(Path(media), 1, 3)


def test_a_long_video_takes_no_more_memory_than_a_short_one():
    noise = np.random.default_rng(0).integers(256, size=(100, 64, 64, 3), dtype=np.uint8)
    short = write_video(Path("short.mp4"), rate=10, pictures=list(noise), options={"qp": "0", "g": "20"})
    ffmpeg("-stream_loop", 119, "-i", short, "-c", "copy", "long.mp4")
    code = (
        "import sys, pathlib, psutil; from prvr.video.sampler import ClipPlan, sample_clips;"
        "from prvr.video.picture import Squarer;"
        "peaks, jpeg = [], Squarer.rgb;"
        "Squarer.rgb = lambda *a: peaks.append(psutil.Process().memory_info().rss) or jpeg(*a);"
        "sample_clips(pathlib.Path(sys.argv[1]), ClipPlan(32)); print(max(peaks))"
    )
    peaks = [int(subprocess.check_output([sys.executable, "-c", code, name])) for name in (short, "long.mp4")]
    assert Path("long.mp4").stat().st_size > 50e6 and peaks[1] - peaks[0] < 10e6
