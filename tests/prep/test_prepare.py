import json
import os
import shutil
import time
import unicodedata
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
import webdataset
from support import contents, write_csv, write_frames, write_raw, write_video

from prvr import UserError
from prvr.common import workers
from prvr.prep import Dataset, pack, prepare
from prvr.prep.finding import find_media

pack_video = pack.pack_video


@pytest.fixture
def own(tmp_path):
    return write_raw(tmp_path / "raw", train=5, val=3)


@pytest.fixture
def decoded(monkeypatch):
    """The ids that each run hands to its workers, in shards of two training videos."""
    ids = []

    jobs_left = pack._jobs_left

    def record(*arguments):
        jobs = jobs_left(*arguments)
        ids.append(sorted(job.video[1] for job in jobs))
        return jobs

    monkeypatch.setattr(pack, "_jobs_left", record)
    monkeypatch.setattr(pack, "FRAMES_A_SHARD", 24)
    return ids


def test_stock_webdataset_and_pandas_read_the_folder(shards):
    samples = list(webdataset.WebDataset(str(shards / "train-000000.tar"), shardshuffle=False).decode("rgb8"))
    ids = [sample["json"]["video_id"] for sample in samples]
    assert sorted(ids) == [f"v{number}" for number in range(10)] != ids
    assert samples[0]["011.jpg"].shape == (224, 224, 3) and "012.jpg" not in samples[0]
    (val, *_) = webdataset.WebDataset(str(shards / "val-000000.tar"), shardshuffle=False).decode()
    assert val["json"]["times"] == samples[0]["json"]["times"][1::3] == [0.5, 1.5, 2.5, 3.5]
    assert set(pd.read_parquet(shards / "videos.parquet").duration) == {4.0}


def test_awkward_ids_stay_themselves():
    ids = [
        "abc_60.0_210.0",
        "abc_60.0_360.0",
        "00607",
        "50E06",
        "-MFzp",
        "v_v_Um",
        "a/b",
        "my clip",
        "café",
        "x" * 150,
    ]
    for number, name in enumerate(ids):
        write_video(Path("videos/deep", unicodedata.normalize("NFD", name) + ".MKV"), frames=6 + number)
    write_csv(Path("val.csv"), [(name, "x") for name in ids], ["video", "text"])
    folder = prepare("custom", videos="videos", annotations="val.csv", frames=2)
    videos = Dataset(folder).split("val").videos
    assert list(videos.video_id) == ids
    assert list(videos.duration) == pytest.approx([(6 + number) / 6 for number in range(len(ids))], abs=2e-3)
    samples = webdataset.WebDataset(str(folder / "val-000000.tar"), shardshuffle=False).decode()
    assert sorted(sample["json"]["video_id"] for sample in samples) == sorted(ids)


def test_finding_media():
    for name in ("a/x.mp4", "b/x.mp4", "y.mp4", "y.mkv", "v1-2/v_v_Um.webm", "v1-3/_k.mp4", "z.mov", "z.srt"):
        Path("m", name).parent.mkdir(parents=True, exist_ok=True)
        Path("m", name).touch()
    Path("m/a/loop").symlink_to("..")
    with pytest.raises(UserError, match=r"'z' and 'z\.mov' both mean"):
        find_media(Path("m"), ["z", "z.mov"])
    wanted = {"a/x": "a/x.mp4", "b\\x.mp4": "b/x.mp4", "y.mkv": "y.mkv", "v_v_Um": "v1-2/v_v_Um.webm"}
    wanted |= {"v__k": "v1-3/_k.mp4", "z": "z.mov"}
    assert find_media(Path("m"), [*wanted, "gone"], "v_") == {name: Path("m", path) for name, path in wanted.items()}
    for name, both in {"x": "m/a/x.mp4 and m/b/x.mp4", "y": "m/y.mkv and m/y.mp4"}.items():
        with pytest.raises(UserError, match=both):
            find_media(Path("m"), [name])


def test_a_rerun_does_only_what_is_left(own, decoded, capsys):
    folder = prepare("custom", **own)
    first = contents(folder)
    prepare("custom", **own)
    assert "Nothing left to do" in capsys.readouterr().err and contents(folder) == first

    own["annotations"].write_text(own["annotations"].read_text().replace("wave 1", "mended"))
    prepare("custom", **own)
    assert [name for name, data in contents(folder).items() if data != first[name]] == ["queries.parquet"]

    write_video(own["videos"] / "v2.mp4", seed=77)
    write_video(own["videos"] / "new.mp4", seed=78)
    own["annotations"].write_text(own["annotations"].read_text() + "new,late,0,1,train\n")
    prepare("custom", **own)
    assert decoded[1:] == [[], [], ["new", "v2"]]
    fresh = Dataset(prepare("custom", "fresh", **own)).split("train")
    assert Dataset(folder).split("train").fingerprints() == fresh.fingerprints()


def test_packed_videos_outlive_their_media_and_a_cut_shard_is_mended(own, decoded):
    folder = prepare("custom", **own)
    first = contents(folder)
    os.truncate(folder / "train-000001.tar", len(first["train-000001.tar"]) - 5000)
    prepare("custom", **own)
    assert len(decoded[1]) == 1 and contents(folder) == first
    shutil.rmtree(own["videos"]), own["videos"].mkdir()
    assert contents(prepare("custom", **own, allow_missing=True)) == first


def test_other_settings_or_fewer_videos_need_overwrite(own):
    first = contents(prepare("custom", **own))
    with pytest.raises(UserError, match="frames: 4 there, 2 now"):
        prepare("custom", **own | {"frames": 2})
    fewer = write_csv(Path("val.csv"), [("v7", "x")], ["video", "text"])
    with pytest.raises(UserError, match="v0 is no longer wanted"):
        prepare("custom", **own | {"annotations": fewer})
    assert contents("shards/custom") == first
    changed = own | {"frames": 2, "annotations": fewer}
    assert contents(prepare("custom", **changed, overwrite=True)) == contents(prepare("custom", "fresh", **changed))


def test_splits_can_be_added_one_by_one(own, decoded):
    prepare("custom", **own, splits=["val"])
    assert set(Dataset(prepare("custom", **own, splits=["train"])).info["splits"]) == {"train", "val"}
    assert list(map(len, decoded)) == [3, 5]


def test_a_folder_of_other_files_is_left_alone(own):
    Path("shards/custom").mkdir(parents=True)
    Path("shards/custom/train-000000.tar").write_text("mine")
    with pytest.raises(UserError, match="holds other files"):
        prepare("custom", **own, overwrite=True)
    assert contents("shards/custom") == {"train-000000.tar": b"mine"}


def test_missing_videos_stop_it_before_decoding(own, decoded):
    (own["videos"] / "v6.mp4").unlink()
    with pytest.raises(UserError, match=r"(?s)1 of 8 videos.*v6: not found.*--allow-missing"):
        prepare("custom", **own)
    assert not decoded
    val = Dataset(prepare("custom", **own, allow_missing=True)).split("val")
    assert (val.describe()["videos"], val.describe()["expected_videos"]) == (2, 3)
    assert "v6" not in set(val.queries.video_id)


def test_damaged_videos_are_named_and_the_others_kept(own, decoded):
    good = (own["videos"] / "v1.mp4").read_bytes()
    (own["videos"] / "v1.mp4").write_bytes(b"")
    with pytest.raises(UserError, match=r"v1\.mp4: it is empty"):
        prepare("custom", **own)
    info = json.loads((prepare("custom", **own, allow_missing=True) / "dataset.json").read_text())
    assert list(info["splits"]["train"]["missing"]) == ["v1"]
    (own["videos"] / "v1.mp4").write_bytes(good)
    assert contents(prepare("custom", **own)) == contents(prepare("custom", "fresh", **own))
    assert decoded[1:3] == [["v1"], ["v1"]]


def hang_or_crash(job):
    if job.video[1] == "v1":
        time.sleep(60)
    if job.video[1] == "v2":
        os._exit(11)
    return pack_video(job)


def test_a_decoder_that_hangs_or_dies_costs_only_its_file(own, monkeypatch):
    monkeypatch.setattr(pack, "pack_video", hang_or_crash)
    monkeypatch.setattr(workers, "PATIENCE_SECONDS", 2)
    train = Dataset(prepare("custom", **own, allow_missing=True)).info["splits"]["train"]
    assert "hung" in train["missing"]["v1"] and "crashed" in train["missing"]["v2"]
    assert train["videos"] == 3


def test_a_hundred_crashes_in_a_row_are_each_blamed_on_their_own_job():
    jobs = [SimpleNamespace(media=None, number=number) for number in range(200)]
    outcomes = {job.number: outcome for job, outcome in workers.run_jobs(crash_if_odd, jobs, 3)}
    assert [outcomes[n] for n in range(0, 200, 2)] == list(range(0, 200, 2))
    assert all("crashed" in str(outcomes[n]) for n in range(1, 200, 2))


def crash_if_odd(job):
    return os._exit(1) if job.number % 2 else job.number


def test_frame_folders_need_a_rate_unless_durations_give_it():
    write_frames(Path("videos/a"), 30)
    options = {"videos": "videos", "annotations": "val.csv", "frames": 2}
    write_csv(Path("val.csv"), [("a", "x", 1)], ["video", "text", "duration"])
    with pytest.raises(UserError, match="--frame-rate"):
        prepare("custom", **options)
    assert Dataset(prepare("custom", **options, frame_rate=30)).split("val").clips.end[0] == 1
    write_csv(Path("val.csv"), [("a", "x", 10)], ["video", "text", "duration"])
    assert Dataset(prepare("custom", "other", **options)).split("val").clips.end[0] == 10
