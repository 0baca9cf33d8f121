"""Every recipe, encoder and analysis on a GPU that is not there. test_gpu.py has what only a real one can show."""

from pathlib import Path

import numpy as np
import pytest
import torch
from families import FAMILIES
from support import ROOT, command, result_of, write_video

from prvr import UserError
from prvr.cache import build_cache
from prvr.eval import Gallery
from prvr.model import ModelSpec, VideoCLIP, pick_runtime, plain_clip
from prvr.model.runtime import Runtime
from prvr.search import index_folder, open_library
from prvr.train import train
from prvr.train.catalogue import BUILT_IN
from prvr.train.loop import Trainer

NEIGHBOURS = f"{ROOT}/examples/neighbours.py:Neighbours"
RECIPES = {
    "ita": ("shards", {}),
    "ita, sliding": ("shards", {"grouping": "sliding", "threshold": 0.1}),
    "srl-clip": ("event_shards", {"lora_rank": 4, "contextualizer": 1}),
    "ms-sl": ("shards", {"width": 8}),
    "captions": ("shards", {"width": 16}),
    "situations": ("event_shards", {"width": 32, "layers": 1}),
    "a method": ("shards", {"recipe": NEIGHBOURS}),
    "a method, on features": ("shards", {"recipe": NEIGHBOURS}),
}
# A clip's prompts are encoded once and kept by the CPU, and scipy matches events there.
LOOK_AT_THEIR_MASKS = {"roberta-ViT-B-32"}  # in transformers' own code
MUST_WAIT = {"srl-clip": {"EventSource._encode"}, "captions": {"Captions._matched"}}


def test_the_fake_refuses_a_mix_of_devices_and_notes_waits(fake_gpu):
    there = torch.ones(3, device="cuda")
    assert there.is_cuda and (2 * there)[1:].is_cuda and not there.cpu().is_cuda
    with pytest.raises(RuntimeError, match="same device"):
        there + torch.ones(3)
    with pytest.raises(TypeError):
        there.numpy()
    fake_gpu.waits.clear()
    there.sum().item(), there[there > 0], there[[0, 1]], torch.ones(3).to("cuda")
    assert len(fake_gpu.waits) == 4


@pytest.mark.parametrize("case", RECIPES)
def test_a_training_step_mixes_no_devices_and_never_waits(request, backbone, monkeypatch, case):
    assert set(BUILT_IN) <= set(RECIPES)
    data, settings = RECIPES[case]
    shards, settings = request.getfixturevalue(data), {"recipe": case.partition(",")[0]} | settings
    if "features" in case or getattr(BUILT_IN.get(case), "on_caches", False):
        for key, split in {"cache": "train", "val_cache": "val"}.items():
            settings[key] = build_cache(f"{split}.h5", shards=shards, backbone=backbone, split=split)
    else:
        settings |= {"shards": shards, "backbone": backbone}
    gpu, step, waits = request.getfixturevalue("fake_gpu"), Trainer.step, []

    def stepping(self, loss):
        assert loss.is_cuda
        step(self, loss)
        waits.append(gpu.waits.copy())  # since the last step, so with this one's forward pass
        gpu.waits.clear()

    monkeypatch.setattr(Trainer, "step", stepping)
    train(out="run", epochs=1, batch_size=2, device="cuda", **settings)
    assert len(waits) > 2 and {place for each in waits[1:] for place in each} == MUST_WAIT.get(case, set())


@pytest.mark.parametrize("name", FAMILIES)
def test_each_encoder_goes_forward_and_backward(family, request, name):
    plain = plain_clip(family(name))
    model = VideoCLIP(ModelSpec(**vars(plain) | {"lora_rank": 2, "lora_towers": ("text",), "global_attention": True}))
    gpu = request.getfixturevalue("fake_gpu")
    model.place(pick_runtime("cuda"))
    gpu.waits.clear()
    frames = model.encode_frames(np.zeros((1, 2, 224, 224, 3), np.uint8))
    (frames @ model.encode_text(model.tokenize(["a dog"])[0]).T).sum().backward()
    assert frames.is_cuda and any(each.grad is not None for each in model.text.parameters())
    assert gpu.waits == [] or name in LOOK_AT_THEIR_MASKS


def test_analyses_give_the_cpus_figures(run, request, capsys):
    names = ["retrieval", "retrieval --rerank bank --pooling windows", "grounding", "moments", "frames", "sweep"]
    build_cache(run=run)
    expected = [result_of(f"prvr-eval {name} --device cpu", capsys) for name in names]
    gpu = request.getfixturevalue("fake_gpu")
    assert [result_of(f"prvr-eval {name} --device cuda", capsys) for name in names] == expected
    assert gpu.calls and command("prvr-eval report --device cuda") == 0


def test_a_library_is_indexed_on_a_gpu_and_asked_on_the_cpu(backbone, fake_gpu):
    index_folder(write_video(Path("videos/a.mp4")).parent, backbone=backbone)
    library = open_library()
    assert fake_gpu.calls and library.cache.about.precision == "bf16" and library.search("waves")


def test_apples_gpu_can_be_asked_for_and_gets_no_float64(run, monkeypatch):
    cache = build_cache(run=run)
    monkeypatch.setattr(torch.mps, "is_available", lambda: False)
    with pytest.raises(UserError, match="no device 'mps'"):
        pick_runtime("mps")
    monkeypatch.setattr(torch.mps, "is_available", lambda: True)
    monkeypatch.setattr(torch.mps, "recommended_max_memory", lambda: 1 << 30)
    monkeypatch.setattr("prvr.model.device._why_unusable", lambda name: None)
    assert str(pick_runtime("mps")) == "mps in fp32" and Gallery(cache, device="mps").device.type == "cpu"
    monkeypatch.setattr(torch.Tensor, "to", lambda self, *args, **kwargs: self)
    assert Runtime(torch.device("mps"), "fp32", 0).send(np.zeros(2)).dtype == torch.float32
