"""A frame is on screen until the next, a clock can jump, padding is no frame, and damage is named."""

import shutil
from dataclasses import replace
from pathlib import Path

import av
import numpy as np
import pytest
import torch
from support import colour_of, ffmpeg, pack_folder, plain_video, result_of, write_csv

from prvr import UserError
from prvr.cache import build_cache, open_cache
from prvr.eval import Gallery, grounding, moments, purity, retrieval, transitions
from prvr.eval.spans import predicted_moments
from prvr.prep import Dataset, prepare
from prvr.search import index_folder, open_library
from prvr.search.excerpts import save_clips


def frames_of(path):
    with av.open(str(path)) as clip:
        return [frame.to_ndarray(format="rgb24") for frame in clip.decode(video=0)]


def find(library, video, seconds):
    """The best moment for the embedding of the frame that was sampled nearest to a time in a video."""
    clips = library.cache.clips
    rows = np.flatnonzero((clips.video == library.rows[str(Path(video).resolve())]) & (clips.spans[:, 0] <= seconds))
    return library.search(torch.tensor(clips.embeddings[rows[-1], 4]).float(), 1)[0]


@pytest.mark.parametrize("offsets", [(0, 0), (0, 3600), (3600, 0)])
@pytest.mark.parametrize("kind", ["mpegts libx264", "vob mpeg2video"])
def test_files_joined_end_to_end_play_one_after_the_other(kind, offsets, backbone):
    container, codec = kind.split()
    parts = [
        plain_video(
            "part", colour, 10, "-r", 25, "-c:v", codec, "-bf", 2, "-output_ts_offset", at, "-f", container
        ).read_bytes()
        for colour, at in zip(["red", "blue"], offsets)
    ]
    Path("videos").mkdir(), Path("videos/joined.ts").write_bytes(b"".join(parts))
    frames, times = pack_folder(frames=4)["joined.ts"]
    assert list(map(colour_of, frames)) == ["red", "red", "blue", "blue"]
    assert times == pytest.approx([2.5, 7.5, 12.5, 17.5], abs=0.2)
    index_folder("videos", backbone=backbone)
    library = open_library()
    hit = find(library, "videos/joined.ts", 16)
    assert (hit.start, hit.end) == pytest.approx((10, 20), abs=0.6)
    (clip,) = save_clips(library, [replace(hit, start=8, end=14)], Path("out"))
    colours = list(map(colour_of, frames_of(clip)))
    assert (colours.index("blue"), colours.count("blue")) == pytest.approx((50, 100), abs=4)


SCREEN = "color=red:s=64x64:r=10:d=0.3,drawbox=c=blue:t=fill:enable='eq(n,1)',drawbox=c=green:t=fill:enable='eq(n,2)'"


def screen_recording(path, seconds=60):
    """Three frames in all: red, then blue from `seconds` to twice that, and then green."""
    return plain_video(path, "", 0, "-fps_mode", "passthrough", "-bf", 0, source=f"{SCREEN},setpts=N*{seconds}/TB")


@pytest.mark.parametrize(("name", "seconds", "steady_rate"), [("a.mp4", 60, 0), ("a.mkv", 600, 0), ("a.mp4", 200, 1)])
def test_a_still_picture_is_one_moment_for_as_long_as_it_is_on_screen(backbone, name, seconds, steady_rate):
    path = screen_recording(Path("videos", name), seconds)
    if steady_rate:
        ffmpeg("-i", path, "-vf", "fps=2", "steady.mp4"), shutil.move("steady.mp4", path)
    index_folder("videos", backbone=backbone)
    library = open_library()
    hit = find(library, path, 1.5 * seconds)
    assert (hit.start, hit.end) == pytest.approx((seconds, 2 * seconds), abs=0.15 + steady_rate)
    assert hit.start <= hit.peak < hit.end
    colours = list(map(colour_of, frames_of(save_clips(library, [hit], Path("out"))[0])))
    assert colours.count("blue") > 0.99 * len(colours) > seconds


def test_a_moment_within_a_still_picture_holds_that_frame(backbone):
    screen_recording("videos/a.mp4")
    annotations = write_csv(Path("a.csv"), [("a", "blue", 70, 110, "val")])
    cache = build_cache(shards=prepare("custom", videos="videos", annotations=annotations, frames=8), backbone=backbone)
    cache.queries.embeddings[0] = cache.clips.embeddings[0, -1]
    result = grounding(cache)
    assert (result["ceiling"], result["within_video"]["R@1"]) == (100, 100)


def zero(path, start, size):
    with Path(path).open("r+b") as file:
        file.seek(int(start))
        file.write(bytes(int(size)))


def busy_video(path, seconds, *options):
    return plain_video(path, "", 0, "-g", 25, "-b:v", "330k", *options, source=f"testsrc2=s=320x240:d={seconds}:r=25")


def half_download(path):
    """Only its first, middle and last 80 kB have arrived."""
    size = Path(path).stat().st_size
    for start in (80_000, size / 2 + 80_000):
        zero(path, start, size / 2 - 160_000)


@pytest.mark.parametrize("name", ["a.mkv", "a.mp4", "a.ts"])
def test_a_file_that_is_mostly_zeros_is_refused(name):
    half_download(busy_video(Path("videos", name), 24, "-movflags", "faststart"))
    with pytest.raises(UserError, match=f"{name}: most of it is damaged"):
        pack_folder(frames=8)


@pytest.mark.parametrize("size", [2000, 100_000])
@pytest.mark.parametrize("name", ["a.mkv", "a.mp4", "a.ts"])
def test_damage_is_named_and_recorded_and_no_frame_is_taken_from_it(name, size, backbone, capsys):
    path = busy_video(Path("videos", name), 12, "-movflags", "faststart")
    Path("whole").mkdir(), shutil.copy(path, "whole")
    zero(path, path.stat().st_size * 0.55, size)
    frames, times = pack_folder(frames=25)[name]
    ((start, end),) = Dataset("shards/custom").info["splits"]["val"]["damaged"][name]
    assert 5.5 < start < 7 and end - start < 1.1 + size / 35_000
    assert f"{name}: damaged from {start:.1f} to {end:.1f} s" in capsys.readouterr().err
    whole = pack_folder("whole", frames=300, out="other")[name][0]
    assert len(set(times)) == 25 and (frames == whole[np.rint(25 * times).astype(int)]).all()
    assert (
        "1 of them damaged"
        in result_of(f"prvr-eval retrieval --shards shards/custom --backbone {backbone}", capsys)["coverage"]
    )
    for _ in range(2):
        assert result_of(f"prvr-search index videos --backbone {backbone}", capsys)["damaged"] == {
            str(path.resolve()): [[start, end]]
        }


def test_a_file_that_changes_anywhere_is_decoded_again(backbone):
    path = busy_video("videos/a.mkv", 24)
    whole = path.read_bytes()
    zero(path, 0.2 * len(whole), 50_000)
    before = pack_folder(frames=48)["a.mkv"][0]
    index_folder("videos", backbone=backbone)
    path.write_bytes(whole)
    after = pack_folder(frames=48)["a.mkv"][0]
    assert (after != before).any() and (after == pack_folder(frames=48, out="fresh")["a.mkv"][0]).all()
    index_folder("videos"), index_folder("videos", "fresh.h5", backbone=backbone)
    assert np.array_equal(open_cache("library.h5").clips.times, open_cache("fresh.h5").clips.times)


def test_padding_is_marked_and_never_scored(event_shards, backbone):
    cache = build_cache(shards=event_shards, backbone=backbone)
    padded = np.arange(20) >= np.array([8, 20, 8, 20])[:, None]  # of videos with two, seven and five events
    loud = cache.clips.embeddings[:]
    loud[padded] = cache.queries.embeddings[0]
    changed = replace(cache, clips=replace(cache.clips, embeddings=loud))
    for analysis in (retrieval, grounding, moments, purity, transitions):
        for scoring in ({"top_k": 4}, {"pooling": "mean"}):
            assert analysis(Gallery(changed, **scoring)) == analysis(Gallery(cache, **scoring))
    spans = predicted_moments(Gallery(cache), 5)
    assert not (spans[..., 0] >= spans[..., 1]).any()
    assert open_library(changed).search(cache.queries.table.text[0], 1)[0].score < 0.9
    assert list(cache.clips.padding) == [12, 0, 12, 0]
    assert (event_shards / "val-000000.tar").read_bytes().count(b'"padding": 12') == 2
