"""tests/from_v1/misread holds generated videos, with the shards and the library that version 0.1.0 made of them."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from support import ROOT, contents, pack_folder

from prvr.cache import build_cache, open_cache
from prvr.prep import Dataset, upgrade
from prvr.search import index_folder
from prvr.train import train
from prvr.train.state import State

RIGHT = {"eight.mp4", "screen.mp4"}


@pytest.fixture(autouse=True)
def _stored():
    shutil.copytree(ROOT / "tests/from_v1/misread", ".", dirs_exist_ok=True)


def checksums():
    clips = Dataset("shards/custom").split("val").clips
    return dict(zip(clips.video_id, clips.crc32))


def test_prep_decodes_again_what_was_misread_and_leaves_the_rest(monkeypatch):
    before, upgraded, fresh = checksums(), pack_folder(frames=2), pack_folder(frames=2, out="fresh")
    for name, (pictures, times) in fresh.items():  # those that stay are from an older FFmpeg's scaler
        assert abs(upgraded[name][0] - 1.0 * pictures).mean() <= 3 * (name in RIGHT)
        assert np.array_equal(upgraded[name][1], times)
    assert {name for name, _ in before.items() & checksums().items()} == RIGHT
    files = contents("shards/custom")
    monkeypatch.setattr(upgrade, "was_sampled_rightly", None)  # nor is anything checked twice
    pack_folder(frames=2)
    assert contents("shards/custom") == files


@pytest.mark.weights
def test_index_encodes_again_what_was_misread_and_leaves_the_rest(capsys):
    index_folder("videos")
    assert "Indexed 6 new videos. library.h5 holds 8 videos" in capsys.readouterr().err
    index_folder("videos", "fresh.h5", fps=0.1, backbone="ViT-B-32")
    upgraded, fresh = open_cache("library.h5"), open_cache("fresh.h5")
    assert upgraded.videos.equals(fresh.videos) and np.array_equal(upgraded.clips.times, fresh.clips.times)
    cosines = (upgraded.clips.embeddings[:].astype(float) * fresh.clips.embeddings[:]).sum(-1)
    kept = upgraded.videos["path"].isin(RIGHT).to_numpy()[upgraded.clips.video]  # 0.1.0 saw these through a JPEG
    assert cosines[~kept].min() > 0.995 and cosines[kept].min() > 0.95
    index_folder("videos")
    assert "Nothing left to do" in capsys.readouterr().err and not Path(".library.h5.parts").exists()


@pytest.mark.weights
def test_lora_on_the_mlp_in_version_1s_units_encodes_and_continues_as_it_did():
    shutil.rmtree("shards"), shutil.copytree(ROOT / "tests/stored/v1/shards", "shards")
    shutil.copytree(ROOT / "tests/from_v1/folded", ".", dirs_exist_ok=True)
    stored, settings = open_cache("feats.h5"), json.loads(Path("runs/half/run.json").read_text())["settings"]
    Path("adapter.safetensors").write_bytes(stored.adapter.dumps())
    again = build_cache("again.h5", run="adapter.safetensors", shards="shards/custom", precision="fp32")
    assert again.queries.embeddings == pytest.approx(stored.queries.embeddings, abs=1e-5)
    first_epoch = replace(stored.adapter, tensors=State.load(Path("runs/half")).tensors["best"])
    Path("first.safetensors").write_bytes(first_epoch.dumps())
    run = train("shards/custom", "runs/half", precision="fp32", **settings)
    best, first = (
        build_cache(f"{number}.h5", run=each, shards="shards/custom", precision="fp32")
        for number, each in enumerate([run, "first.safetensors"])
    )
    assert best.adapter.epoch == 1 and best.queries.embeddings == pytest.approx(first.queries.embeddings, abs=1e-5)
