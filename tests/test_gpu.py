"""A GPU against the CPU, on random weights, so that these run offline."""

import json

import numpy as np
import open_clip
import pytest
import torch
from safetensors.torch import save_file
from support import command, result_of, start_beaten
from torch.nn import functional as F

from prvr.cache import open_cache
from prvr.model import ModelSpec, VideoCLIP, affinity_scores, pick_runtime, retrieval_losses
from prvr.model.runtime import compile_tower
from prvr.model.tensors import snapshot
from prvr.train.loop import Trainer

pytestmark = pytest.mark.gpu

# The least cosine with the CPU's fp32: of any embedding, and of the whole gradient.
AGREEMENT = {"fp32": (0.99999, 0.9999), "bf16": (0.999, 0.98), "fp16": (0.9999, 0.998)}


def random_backbone(folder, name):
    config = open_clip.get_model_config(name)
    folder.mkdir(exist_ok=True)
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
    torch.manual_seed(0)
    save_file(open_clip.CLIP(**config).state_dict(), folder / "open_clip_model.safetensors")
    return f"local-dir:{folder}"


def embeddings_and_gradient(model):
    random = np.random.default_rng(0)
    pictures = random.integers(256, size=(3, 8, 7, 7, 3), dtype=np.uint8).repeat(32, 2).repeat(32, 3)
    frames = F.normalize(model.encode_frames(pictures), dim=-1)
    queries = model.encode_text([random.integers(1000, size=4 + 3 * row).tolist() for row in range(6)])
    scores = affinity_scores(queries, frames, top_k=8)  # all of them, so that rounding cannot pick other frames
    loss = sum(retrieval_losses(scores * model.logit_scale, torch.arange(6, device=scores.device) // 2))
    (256 * loss).backward()
    gradient = torch.cat([each.grad.flatten() for each in model.trained().values()])
    return torch.cat([frames.flatten(0, 1), queries]).detach().cpu(), gradient.cpu()


@pytest.fixture(scope="module")
def on_the_cpu(tmp_path_factory):
    spec = ModelSpec(random_backbone(tmp_path_factory.mktemp("clip"), "ViT-B-32-quickgelu"), frames=8)
    model = VideoCLIP(spec).place(pick_runtime("cpu", "fp32"))
    for tensor in model.trained().values():
        tensor.data += 0.02 * torch.randn_like(tensor)
    return spec, snapshot(model.trained()), embeddings_and_gradient(model)


@pytest.mark.parametrize(("precision", "compiled"), [("fp32", False), ("bf16", False), ("bf16", True), ("fp16", False)])
def test_ita_computes_what_it_does_on_a_cpu(on_the_cpu, precision, compiled):
    spec, tensors, expected = on_the_cpu
    model = VideoCLIP(spec)
    model.load(tensors)
    model.place(pick_runtime("cuda", precision))
    if compiled:
        compile_tower(model.image)
    for ours, theirs, least in zip(embeddings_and_gradient(model), expected, AGREEMENT[precision]):
        assert F.cosine_similarity(ours.double(), theirs.double(), dim=-1).min() > least


@pytest.mark.parametrize(("name", "gigabytes"), [("ViT-B-32-quickgelu", 11), ("ViT-L-14-quickgelu", 22)])
def test_the_papers_batch_trains_on_a_small_card(tmp_path, name, gigabytes):
    backbone = random_backbone(tmp_path, name)
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(min(1.0, gigabytes * 2**30 / torch.cuda.mem_get_info()[1]))
    try:
        model = VideoCLIP(ModelSpec(backbone, frames=32)).place(pick_runtime("cuda"))
        frames = model.encode_frames(torch.randint(256, (48, 32, 224, 224, 3), dtype=torch.uint8))
        affinity_scores(model.encode_text([[1] * 30] * 240), frames).logsumexp(1).mean().backward()
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert model.image.frame_embedding.grad.isfinite().all()


def test_the_main_job_gives_the_cpus_figures(shards, backbone, capsys):
    with start_beaten():
        assert command(f"prvr-train --shards {shards} --backbone {backbone} --out run --epochs 2 --device cuda") == 0
    results = {}
    for device in ("cpu", "cuda"):
        where = f"--cache {device}.h5 --device {device}"
        assert command(f"prvr-cache build --run run --precision fp32 {where}") == 0
        results[device] = [result_of(f"prvr-eval {name} {where}", capsys) for name in ("retrieval", "grounding")]
    cpu, cuda = (open_cache(f"{device}.h5") for device in results)
    np.testing.assert_allclose(cuda.clips.embeddings[:], cpu.clips.embeddings[:], atol=2e-3)
    np.testing.assert_allclose(cuda.queries.embeddings, cpu.queries.embeddings, atol=1e-4)
    assert results["cuda"][0]["MnR"] == pytest.approx(results["cpu"][0]["MnR"], abs=0.25)


@pytest.mark.parametrize("data", ["shards", "event_shards"])
def test_a_training_step_never_waits_for_the_gpu(request, backbone, monkeypatch, data):
    """A wait would leave the GPU idle while Python queues the next kernels."""
    steps, step, read = [], Trainer.step, Trainer._read_losses

    def stepping(self, loss):
        step(self, loss)
        steps.append(self.state.step)
        torch.cuda.set_sync_debug_mode("error")  # until the losses are read, so that the next forward pass counts

    def reading(self):
        torch.cuda.set_sync_debug_mode("default")
        read(self)

    monkeypatch.setattr(Trainer, "step", stepping)
    monkeypatch.setattr(Trainer, "_read_losses", reading)
    options = f"--backbone {backbone} --epochs 1 --batch-size 2 --device cuda"
    try:
        assert command(f"prvr-train --shards {request.getfixturevalue(data)} {options}") == 0
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert len(steps) > 2
