import json
import multiprocessing
import shutil
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
from support import command, write_raw, write_video

from prvr import UserError
from prvr.cache import Cache, build_cache, cache_info, encode, open_cache
from prvr.cache import file as hdf5
from prvr.common.files import exclusive
from prvr.eval import retrieval
from prvr.model import load_adapter, pick_runtime
from prvr.model.run_folder import read_metrics
from prvr.prep import prepare


@pytest.fixture
def encoded(monkeypatch):
    """The size of each batch that is encoded, in batches of two clips."""
    sizes, embed = [], encode.embed_frames
    monkeypatch.setattr(encode, "FRAMES_A_BATCH", 8)
    monkeypatch.setattr(
        encode, "embed_frames", lambda model, frames, *rest: sizes.append(len(frames)) or embed(model, frames)
    )
    return sizes


def test_stock_h5py_reads_it(run):
    build_cache(run=run)
    with h5py.File("feats.h5") as file:
        assert list(file["videos/id"].asstr()) == ["v10", "v11", "v12", "v13", "v14"]
        assert (file["clips/embeddings"].shape, file["clips/embeddings"].dtype) == ((5, 4, 32), np.float16)
        assert np.linalg.norm(file["clips/embeddings"][:].astype(float), axis=-1) == pytest.approx(1, abs=1e-3)
        assert file["clips/times"][0].tolist() == [0.5, 1.5, 2.5, 3.5] and file["clips/norms"].shape == (5, 4)
        row = list(file["queries/text"].asstr()).index("wave 11 part 2")
        assert (file["queries/video"][row], file["queries/windows"][row].tolist()) == (1, [[2, 4]])
        assert json.loads(file.attrs["prvr"])["version"] == 1


def test_it_gives_the_metrics_that_training_reported(run):
    reported = read_metrics(run)[1 + load_adapter(run).epoch]
    assert retrieval(build_cache(run=run), intervals=False).items() <= reported.items()


def test_the_file_alone_can_encode_a_new_query(run):
    cache = build_cache(run=run)
    model = cache.adapter.build().place(pick_runtime(precision="fp32"))
    assert encode.embed_texts(model, [cache.queries.table.text[0]])[0][0] @ cache.queries.embeddings[0] > 0.999


def test_which_model_fills_it(run, shards, backbone):
    with pytest.raises(UserError, match="no run under runs/"):
        build_cache()
    shutil.copytree(run, "runs/a")
    assert cache_info(build_cache())["model"].startswith("runs/a, epoch")
    shutil.copytree(run, "runs/b")
    with pytest.raises(UserError, match=r"(?s)--run.*runs/a.*runs/b"):
        build_cache("other.h5")
    plain = cache_info(build_cache("plain.h5", shards=shards, backbone=backbone))
    assert plain["model"].startswith(f"plain {backbone}") and plain["score"] == "best frame"
    with pytest.raises(UserError, match="was trained on"):
        build_cache("other.h5", run=run, backbone="ViT-B-16")


def test_a_cache_of_another_model_or_split_is_not_replaced_unasked(run, shards, backbone, encoded):
    build_cache(run=shutil.copytree(run, "runs/a"))
    assert not encoded.clear() and build_cache(run="runs/a") and not encoded
    for other, difference in [
        ({"shards": shards, "backbone": backbone}, "model"),
        ({"split": "train"}, "split"),
    ]:
        with pytest.raises(UserError, match=f"(?s){difference}: .*--overwrite"):
            build_cache(**other)

    adapter = load_adapter("runs/a")
    adapter.tensors["image.frame_embedding"] = adapter.tensors["image.frame_embedding"] + 1
    Path("runs/a/best.safetensors").write_bytes(adapter.dumps())
    assert "moved on" in cache_info(build_cache())["model"]
    with pytest.raises(UserError, match="--overwrite"):
        build_cache(run="runs/a")
    assert "moved on" not in cache_info(build_cache(overwrite=True))["model"]


def test_a_mended_caption_encodes_no_video_and_a_replaced_video_does(backbone, encoded):
    raw = write_raw(Path("raw"), train=0, val=3)
    options = {"shards": prepare("custom", **raw), "backbone": backbone}
    first = build_cache(**options)
    raw["annotations"].write_text(raw["annotations"].read_text().replace("wave 0", "mended " * 90))
    prepare("custom", **raw)
    mended = build_cache(**options)
    assert encoded == [2, 1] and (mended.clips.embeddings[:] == first.clips.embeddings[:]).all()
    assert (mended.queries.embeddings[0] != first.queries.embeddings[0]).any() and mended.data.queries_cut == 1
    write_video(raw["videos"] / "v0.mp4", seed=50)
    prepare("custom", **raw)
    write_video(raw["videos"] / "new.mp4", seed=51)
    raw["annotations"].write_text(raw["annotations"].read_text().replace("split\n", "split\nnew,first,0,1,val\n"))
    prepare("custom", **raw)
    followed, fresh = build_cache(), build_cache("fresh.h5", **options)
    assert encoded[2:] == [2, 2, 2] and (followed.clips.embeddings[1] != first.clips.embeddings[0]).any()
    for name, array in fresh.clips.arrays().items():
        assert followed.clips.arrays()[name][:] == pytest.approx(array[:], abs=1e-2)


def test_an_interrupted_build_continues(run, encoded, monkeypatch):
    whole = build_cache("whole.h5", run=run)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        embed = encode.embed_frames

        def interrupt(model, frames, *rest):
            if len(frames) == 1:
                raise KeyboardInterrupt
            return embed(model, frames, *rest)

        patch.setattr(encode, "embed_frames", interrupt)
        build_cache(run=run)
    assert not Path("feats.h5").exists()
    encoded.clear()
    assert (build_cache(run=run).clips.embeddings[:] == whole.clips.embeddings[:]).all()
    assert encoded == [1] and not Path(".feats.h5.parts").exists()


def test_a_second_writer_and_a_stranger_file_are_refused(run):
    with exclusive(Path("feats.h5")), pytest.raises(UserError, match="Another command"):
        build_cache(run=run)
    with h5py.File("theirs.h5", "w") as file:
        file["features"] = [1, 2]
    assert "not a prvr cache" in command("prvr-cache build --cache theirs.h5 --overwrite --run", run)
    assert list(h5py.File("theirs.h5")) == ["features"]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_handle_opened_before_a_fork_reads_right(run):
    cache = open_cache(build_cache(run=run).path)
    expected = cache.clips.embeddings[:]

    def read():
        assert all((cache.clips.embeddings[row % 5] == expected[row % 5]).all() for row in range(500))

    children = [multiprocessing.get_context("fork").Process(target=read) for _ in range(2)]
    for child in children:
        child.start()
    read()
    assert [child.join() or child.exitcode for child in children] == [0, 0]


def test_missing_videos_show_in_every_result(backbone, capsys):
    raw = write_raw(Path("raw"), train=0, val=4)
    (raw["videos"] / "v1.mp4").unlink()
    build_cache(shards=prepare("custom", **raw, allow_missing=True), backbone=backbone)
    for line in (
        "prvr-cache info",
        "prvr-eval retrieval",
        "prvr-eval grounding",
        "prvr-eval grounding --json",
    ):
        capsys.readouterr()
        assert command(line) == 0 and "3 of 4 videos" in capsys.readouterr().out


def test_a_field_of_the_cache_is_a_group_of_the_file(run, monkeypatch):
    @dataclass(frozen=True)
    class Remarks:
        table: pd.DataFrame
        embeddings: np.ndarray

    @dataclass(frozen=True)
    class WithRemarks(Cache):
        remarks: Remarks | None = None

    cache, remarks = build_cache(run=run), Remarks(pd.DataFrame({"text": ["a", "b"], "video": [0, 3]}), np.eye(2))
    monkeypatch.setattr(hdf5, "Cache", WithRemarks), monkeypatch.setitem(hdf5.GROUPS, "remarks", Remarks | None)
    hdf5.write_cache(Path("more.h5"), WithRemarks(**vars(cache), remarks=remarks), [cache.clips.rows(slice(None))], 5)
    read = open_cache("more.h5").remarks
    assert read.table.equals(remarks.table) and (read.embeddings == remarks.embeddings).all()
