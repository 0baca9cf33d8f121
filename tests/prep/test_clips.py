"""Events, windows, archives of frames, and clips from YouTube."""

import json
import tarfile
from dataclasses import replace
from pathlib import Path

import av
import numpy as np
import pytest
from file_server import serving
from support import contents, write_csv, write_frames, write_jsonl, write_video

from prvr import UserError
from prvr.manifests.benchmarks import load_benchmark
from prvr.prep import Dataset, prepare, stream
from prvr.train.pairs import queries_by_clip


def test_events_get_four_frames_each_in_clips_of_five(event_shards):
    split = Dataset(event_shards).split("val")
    clips = np.flatnonzero(split.clips.video_id == "e8")
    times = next(stream(split, [clips])).times.reshape(10, 4)
    starts = np.array([0, 1, 2, 3, 4, 5, 6, 6, 6, 6]) / 2
    assert ((times >= starts[:, None]) & (times < starts[:, None] + 0.5)).all()
    assert list(split.queries.windows[split.queries.video_id == "e8"].map(lambda w: w[0][0])) == list(starts[:7])


def test_an_event_after_the_videos_end_is_named():
    write_video(Path("videos/a.mp4"))
    write_jsonl(
        Path("val.jsonl"), [{"video": "a", "verb": "sit", "roles": {}, "start": n, "end": n + 2} for n in (0, 9)]
    )
    with pytest.raises(UserError, match=r"line 2: the event is .* after its video's end"):
        prepare("custom", videos="videos", annotations="val.jsonl")


def test_frames_never_outlive_their_events_times():
    for name in "ab":
        write_video(Path(f"videos/{name}.mp4"))
    rows = [{"video": name, "verb": "sit", "roles": {}, "start": 0, "end": 1} for name in "ab"]
    prepare("custom", videos="videos", annotations=write_jsonl(Path("val.jsonl"), rows))
    write_jsonl(Path("val.jsonl"), [rows[0] | {"start": 2, "end": 3}, rows[1]])
    Path("videos/a.mp4").rename("a.mp4")
    with pytest.raises(UserError, match="a: not found"):
        prepare("custom", videos="videos", annotations="val.jsonl")
    Path("a.mp4").rename("videos/a.mp4")
    assert list(Dataset(prepare("custom", videos="videos", annotations="val.jsonl")).split("val").clips.start) == [2, 0]


def test_long_recordings_are_cut_into_windows_that_get_their_queries():
    for seed, name in enumerate("ab"):
        write_video(Path(f"videos/{name}.mp4"), frames=120, rate=2, seed=seed)
    moments = [(2, 4), (18.5, 21), (19.9, 24), (50, 52), ("", "")]
    rows = [("a", f"q{n}", *moment, "train") for n, moment in enumerate(moments)] + [("b", "x", 1, 3, "val")]
    options = {"videos": "videos", "annotations": write_csv(Path("a.csv"), rows), "frames": 4}
    with pytest.raises(UserError, match=r"% of the moments would hold none.*--window 4"):
        prepare("custom", **options)
    split = Dataset(prepare("custom", **options, window=11)).split("train")
    assert list(split.clips.end) == [10, 20, 30, 40, 50, 60] and split.videos.duration[0] == 60
    clips = split.clips.video.to_numpy(), split.clips[["start", "end"]].to_numpy()
    assert [list(rows) for rows in queries_by_clip(*clips, split.queries.video.to_numpy(), split.windows)] == [
        [0],
        [1],
        [1, 2],
        [],
        [],
        [3],
    ]


def test_tvr_packs_from_its_split_archive_as_from_its_folders():
    rows = []
    for number in range(4):
        write_frames(Path(f"frames_hq/bbt_frames/s01e0{number}"), 12, seed=number)
        rows.append({"vid_name": f"s01e0{number}", "desc": "x", "desc_id": number, "duration": 4, "ts": [0, 2]})
    options = {"annotations": write_jsonl(Path("tvr_val_release.jsonl"), rows[1:]), "frames": 4}
    with tarfile.open("whole.tar.gz", "w:gz") as tar:
        tar.add("frames_hq")
    whole, folder = Path("whole.tar.gz").read_bytes(), Path("parts")
    folder.mkdir()
    (folder / "frames.tar.gz.aa").write_bytes(whole[: len(whole) * 2 // 3])
    with pytest.raises(UserError, match="one of its parts is missing"):
        prepare("tvr", videos=folder, **options)
    (folder / "frames.tar.gz.ab").write_bytes(whole[len(whole) * 2 // 3 :])
    assert contents(prepare("tvr", videos=folder, **options)) == contents(
        prepare("tvr", "b", videos="frames_hq", **options)
    )
    write_jsonl(Path("tvr_val_release.jsonl"), [*rows[1:], rows[0] | {"vid_name": "absent"}])
    with pytest.raises(UserError, match="absent: not found in parts"):
        prepare("tvr", videos=folder, **options)


def vidsitu_item(video):
    event = {"vid_seg_int": video, "Verb": "go (move)", "VerbID": "go.01"}
    event |= {
        "Args": {"Scene of the Event": "road", "Arg0 (goer)": "dog"},
        "Arg_List": {"Scene of the Event": "10", "Arg0 (goer)": "2"},
    }
    return {f"Ev{number}": event for number in range(1, 6)}


def test_yt_dlps_warnings_are_shown_once(capsys):
    Path("vsann_valid_lb.json").write_text(json.dumps([vidsitu_item(f"v_abcdefghij{n}_seg_0_10") for n in range(2)]))
    benchmark = load_benchmark("vidsitu")
    with serving({f"abcdefghij{n}": b"no video" for n in range(2)}) as site, pytest.raises(UserError):
        source = replace(benchmark.videos, watch_url=f"{site.url}/{{id}}")
        prepare(replace(benchmark, videos=source), annotations="vsann_valid_lb.json", yes=True)
    assert capsys.readouterr().err.count("Falling back on generic information extractor") == 1


def test_clips_are_fetched_cut_to_the_frame_and_listed_if_gone():
    # A frame's brightness tells its number, and the only keyframe is the first.
    pictures = [np.full((64, 64, 3), 2 * index, np.uint8) for index in range(120)]
    whole = write_video(
        Path("whole.mp4"), rate=5, pictures=pictures, options={"g": "999", "qp": "0", "sc_threshold": "0"}
    )
    ids = ["v_-abc_efghij_seg_5_15", "v_-abc_efghij_seg_10_20", "v_GoneForGood_seg_0_10"]
    Path("vsann_valid_lb.json").write_text(json.dumps(list(map(vidsitu_item, ids))))
    benchmark = load_benchmark("vidsitu")
    with serving({"-abc_efghij.mp4": whole.read_bytes()}) as site:
        benchmark = replace(benchmark, videos=replace(benchmark.videos, watch_url=f"{site.url}/{{id}}.mp4"))
        with pytest.raises(UserError, match="--yes to fetch"):
            prepare(benchmark, annotations="vsann_valid_lb.json")
        assert not site.sent
        with pytest.raises(UserError, match="GoneForGood_seg_0_10: gone from YouTube"):
            prepare(benchmark, annotations="vsann_valid_lb.json", yes=True)
        site.sent.clear()
        split = Dataset(prepare(benchmark, annotations="vsann_valid_lb.json", yes=True, allow_missing=True)).split(
            "val"
        )
    assert not site.sent and list(json.loads(Path("data/vidsitu/videos/gone.json").read_text())) == ids[2:]
    assert split.queries.text[0] == "In this photo, the action is go, the goer is dog, scene is road"
    with av.open(f"data/vidsitu/videos/{ids[0]}.mp4") as clip:
        numbers = [frame.to_ndarray(format="rgb24").mean() / 2 for frame in clip.decode()]
    assert len(numbers) == 50 and abs(np.mean(numbers - np.arange(25, 75))) < 0.5
