"""Every odd file shows in Chromium what the system's ffmpeg shows at that time."""

import io
import re
import shutil
from base64 import b64decode
from pathlib import Path
from urllib.parse import urlencode

import numpy as np
import pytest
from PIL import Image
from serving import SCREENS, chromium, serving, tab
from support import SHARED, ffmpeg

from prvr.cache import open_cache
from prvr.search import index_folder

SIZE = 32, 24
BRIGHTNESS = [0.299, 0.587, 0.114], [0.2126, 0.7152, 0.0722]  # a browser may take either for an untagged file
VIDEO = "document.querySelector('video')"
PICTURE = f"""async (time) => {{
  const video = {VIDEO};
  video.pause();
  video.currentTime = time;
  await new Promise((resolve) => (video.onseeked = resolve));
  await new Promise((resolve) => setTimeout(resolve, 100));
  const canvas = Object.assign(document.createElement("canvas"), {{ width: 320, height: 240 }}).getContext("2d");
  canvas.drawImage(video, 0, 0, 320, 240);
  return canvas.canvas.toDataURL().split(",")[1];
}}"""
LOUDNESS = f"""async () => {{
  const sound = new AudioContext(), meter = sound.createAnalyser(), samples = new Float32Array(meter.fftSize);
  sound.createMediaElementSource({VIDEO}).connect(meter);
  for (let tries = 0; tries < 100 && Math.max(...samples) < 0.05; tries++) {{
    await new Promise((resolve) => setTimeout(resolve, 50));
    meter.getFloatTimeDomainData(samples);
  }}
  return Math.max(...samples);
}}"""


def small(content):
    return np.asarray(Image.open(io.BytesIO(content)).convert("RGB").resize(SIZE, Image.Resampling.BOX), float)


def as_ffmpeg_shows(path):
    shrink = "showinfo,scale={}:{}:flags=area,format=gray".format(*SIZE)
    output = ffmpeg("-i", path, "-an", "-sn", "-vf", shrink, "-fps_mode", "passthrough", "-f", "rawvideo", "-")
    pictures = np.frombuffer(output.stdout, np.uint8).reshape(-1, *SIZE[::-1])
    return np.array(re.findall(rb"pts_time:(\S+)", output.stderr), float)[: len(pictures)], pictures


def assert_plays(page, client, path, duration):
    page.goto("/?" + urlencode({"play": path, "start": duration * 0.6, "end": duration}))
    page.wait_for_function(f"() => {VIDEO}.videoWidth && {VIDEO}.played.length")
    assert page.evaluate(f"{VIDEO}.played.start(0)") == pytest.approx(duration * 0.6, abs=0.15)
    times, pictures = as_ffmpeg_shows(path)
    for time in (duration * 0.6, duration * 0.1, duration * 0.95):
        ours = small(b64decode(page.evaluate(PICTURE, time)))
        if "hdr" in path.name:  # ffmpeg alone does not tone-map
            assert (
                abs(ours - small(client.get("/thumbnail", params={"video": str(path), "time": time}).content)).mean()
                < 4
            )
            continue
        differences = [pictures - ours @ weights for weights in BRIGHTNESS]
        errors = np.std(differences, (2, 3)).min(0)
        assert np.abs(differences).mean((2, 3)).min() < 6
        first, last = np.searchsorted(times, [time - 0.1, time + 0.1], side="right")
        near = errors[max(0, first - 1) : max(1, last)].min()
        assert near < errors.min() + 0.3, f"at {time:.2f} s it shows {times[errors.argmin()]:.2f} s"
    page.evaluate(f"{VIDEO}.play()")
    page.wait_for_function(f"() => {VIDEO}.ended")


def each_file(backbone, subtests, more=lambda page: None):
    index_folder("videos", backbone=backbone)
    videos = open_cache("library.h5").videos
    assert len(videos) == len(list(Path("videos").iterdir()))
    with serving(Path()) as client, chromium() as browser:
        for screen in SCREENS:
            with tab(browser, client, screen) as page:
                for name, duration in zip(videos["id"], videos["duration"]):
                    with subtests.test(f"{Path(name).name}, {screen}"):
                        assert_plays(page, client, Path(name), duration)
                more(page)


def test_raw_streams_late_clocks_and_ac3_play_along_their_whole_length(backbone, subtests):
    Path("videos").mkdir()
    sources = ["-f", "lavfi", "-i", "testsrc=s=160x120:r=10:d=20", "-f", "lavfi", "-i", "sine=d=20"]
    ffmpeg(*sources, "-c:v", "libx264", "-pix_fmt", "yuv420p", "-g", 10, "-c:a", "ac3", "videos/ac3.mkv")
    ffmpeg("-i", "videos/ac3.mkv", "-an", "-c", "copy", "-output_ts_offset", 8, "videos/starts_at_8.mp4")
    ffmpeg("-i", "videos/ac3.mkv", "-an", "-c", "copy", "videos/raw.h264")

    def hear_it_through(page):
        page.goto("/?" + urlencode({"play": Path("videos/ac3.mkv").resolve()}))
        page.wait_for_function(f"() => {VIDEO}.played.length")
        assert page.evaluate(LOUDNESS) > 0.05
        page.evaluate(f"{VIDEO}.playbackRate = 8")
        page.wait_for_function(f"() => {VIDEO}.ended")
        assert page.evaluate(f"(p => [p.length, p.start(0), p.end(0)])({VIDEO}.played)") == pytest.approx(
            [1, 0, 20], abs=0.1
        )

    each_file(backbone, subtests, hear_it_through)


@pytest.mark.shared
@pytest.mark.slow
def test_every_odd_file_plays(backbone, subtests):
    shutil.copytree(SHARED / "videos/odd", "videos")
    each_file(backbone, subtests)
