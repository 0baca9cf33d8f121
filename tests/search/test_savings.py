"""Indexing on a CPU rounds to int8 and passes over unchanged pictures, unless it is told to be exact."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from support import SHARED, command, moving_picture, write_video
from torch.nn import functional as F

from prvr.cache import open_cache
from prvr.model import load_adapter, pick_runtime
from prvr.model.device import has_onednn_kernels
from prvr.model.encoders.int8 import Int8Linear
from prvr.model.identity import plain_adapter
from prvr.search import index_folder, open_library
from prvr.search.changes import Changes
from prvr.video.picture import Keeping
from prvr.video.sampler import ClipPlan, sample_clips

needs_int8 = pytest.mark.skipif(not has_onednn_kernels(), reason="int8 needs an x86 CPU with AVX2")


@torch.no_grad()
def cosines_with_fp32(adapter, frames):
    """Of each frame, and of a sentence."""
    exact, rounded = (adapter.build().place(pick_runtime("cpu", precision)) for precision in ("fp32", None))
    assert rounded.in_int8().precision == "int8"
    tokens = exact.tokenize(["a man rides a horse along the beach"])[0]
    pairs = [(model.encode_frames(frames)[0], model.encode_text(tokens)) for model in (exact, rounded)]
    return [F.cosine_similarity(*pair) for pair in zip(*pairs)]


@needs_int8
def test_int8_keeps_what_an_adapter_learnt(run):
    adapter = load_adapter(run)
    for name, tensor in adapter.tensors.items():
        adapter.tensors[name] = np.random.default_rng(0).normal(0, 0.3, tensor.shape) if "lora_B" in name else tensor
    frames = np.array([[moving_picture(t, 0, (224, 224)) for t in range(adapter.spec.frames)]])
    assert all(0.995 < each.min() < 1 for each in cosines_with_fp32(adapter, frames))


@needs_int8
@pytest.mark.shared
@pytest.mark.parametrize("name", ["ViT-B-32", "ViT-B-16-SigLIP2"])
def test_int8_agrees_with_real_weights_on_real_pictures(downloaded, name):
    clips = sorted((SHARED / "videos/msrvtt").iterdir())[:8]
    pictures = [sample_clips(clip, ClipPlan(1), keeping=Keeping(store=np.copy))[0].pictures[0] for clip in clips]
    frames, text = cosines_with_fp32(plain_adapter(downloaded(name)), np.array([pictures]))
    assert frames.mean() > 0.99 and frames.min() > 0.97 and text > 0.995


@needs_int8
def test_the_largest_products_add_up_whole():
    layer, x = Int8Linear(torch.ones(16, 64), torch.zeros(16)), torch.ones(4, 64)
    np.testing.assert_allclose(layer(x), 64, rtol=0.01)


@needs_int8
@pytest.mark.slow
def test_they_do_without_vnni_too():
    """There oneDNN adds pairs of products in 16 bits."""
    test = f"{__file__}::test_the_largest_products_add_up_whole"
    avx2 = {"ONEDNN_MAX_CPU_ISA": "AVX2", "ATEN_CPU_CAPABILITY": "avx2"}
    assert b"1 passed" in subprocess.check_output([sys.executable, "-m", "pytest", test], env=os.environ | avx2)


def passed_on(pictures):
    kept = []
    changes = Changes(lambda picture: kept.append(picture) or len(kept))
    return [changes(picture) for picture in pictures]


@pytest.mark.parametrize("light", [1, 0.1])
def test_grain_and_a_clock_are_no_change_but_a_small_visitor_is(light):
    random, room = np.random.default_rng(0), moving_picture(0, 0, (224, 224)).astype(float)
    pictures = np.repeat(room[None], 9, 0)
    pictures[:, 4:8, 20:36] = random.integers(256, size=(9, 4, 16, 1))
    pictures[3:6, 100:124, 60:72] = 255 - pictures[3:6, 100:124, 60:72] > 127
    grainy = (light * pictures + random.normal(0, 2, pictures.shape)).clip(0, 255).astype(np.uint8)
    assert passed_on(grainy) == [1, 1, 1, 2, 2, 2, 3, 3, 3]


def test_a_slow_change_adds_up():
    room = moving_picture(0, 0, (224, 224)) // 2
    assert 5 < passed_on(room + step for step in range(100))[-1] < 30


def distinct_frames(path):
    embeddings = open_cache(path).clips.embeddings[:]
    return len(np.unique(embeddings.reshape(-1, embeddings.shape[-1]), axis=0))


def test_an_unchanged_picture_is_encoded_once_unless_the_library_is_exact(backbone):
    random = np.random.default_rng(0)
    scenes = [moving_picture(0, seed) for seed in [0] * 18 + [1] * 3 + [0] * 11]
    grainy = [(scene + random.normal(0, 1.5, scene.shape)).clip(0, 255).astype(np.uint8) for scene in scenes]
    write_video(Path("videos/a.mp4"), rate=1, pictures=grainy, options={"qp": "0"})
    index_folder("videos", backbone=backbone, device="cpu")
    assert distinct_frames("library.h5") == 3
    frames = open_cache("library.h5").clips.embeddings[:].reshape(32, -1)
    assert np.flatnonzero(np.diff(frames, axis=0).any(1)).tolist() == [17, 20]

    assert "made without --exact" in command("prvr-search index videos --exact")
    assert command("prvr-search index videos --exact --overwrite") == 0
    write_video(Path("videos/b.mp4"), rate=1, pictures=grainy[:8], options={"qp": "0"})
    index_folder("videos")
    library = open_library()
    assert distinct_frames("library.h5") >= 32 and library.cache.library.library.exact
    assert library.cache.about.precision != "int8" and hasattr(library.model.text.blocks[0].up, "weight")
