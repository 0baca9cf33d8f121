"""tests/misread_by_v1 holds generated videos, with the shards and the library that version 0.1.0 made of them."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from support import ROOT, contents, pack_folder

from prvr.cache import open_cache
from prvr.prep import Dataset, pack
from prvr.search import index_folder

RIGHT = {"eight.mp4", "screen.mp4"}


@pytest.fixture(autouse=True)
def _stored():
    shutil.copytree(ROOT / "tests/misread_by_v1", ".", dirs_exist_ok=True)


def checksums():
    clips = Dataset("shards/custom").split("val").clips
    return dict(zip(clips.video_id, clips.crc32))


def test_prep_decodes_again_what_was_misread_and_leaves_the_rest(monkeypatch):
    before, upgraded, fresh = checksums(), pack_folder(frames=2), pack_folder(frames=2, out="fresh")
    assert all(np.array_equal(*pair) for name in fresh for pair in zip(upgraded[name], fresh[name]))
    assert {name for name, _ in before.items() & checksums().items()} == RIGHT
    files = contents("shards/custom")
    monkeypatch.setattr(pack, "was_sampled_rightly", None)  # nor is anything checked twice
    pack_folder(frames=2)
    assert contents("shards/custom") == files


@pytest.mark.weights
def test_index_encodes_again_what_was_misread_and_leaves_the_rest(capsys):
    index_folder("videos")
    assert "Indexed 6 new videos. library.h5 holds 8." in capsys.readouterr().err
    index_folder("videos", "fresh.h5", fps=0.1, backbone="ViT-B-32")
    upgraded, fresh = open_cache("library.h5"), open_cache("fresh.h5")
    assert upgraded.videos.equals(fresh.videos) and np.array_equal(upgraded.clips.times, fresh.clips.times)
    assert (upgraded.clips.embeddings[:].astype(float) * fresh.clips.embeddings[:]).sum(-1).min() > 0.995
    index_folder("videos")
    assert "Nothing left to do" in capsys.readouterr().err and not Path(".library.h5.parts").exists()
