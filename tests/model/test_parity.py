"""Against the outputs of ITA's authors' own model."""

import numpy as np
import pytest
import safetensors.numpy
import torch
from support import SHARED
from torch.nn import functional as F

from prvr.model import Adapter, ModelSpec, VideoCLIP, affinity_scores, pick_runtime, retrieval_losses
from prvr.model.authors import rename_tensors
from prvr.model.device import has_avx512
from prvr.model.runtime import compile_tower

pytestmark = [pytest.mark.shared, pytest.mark.weights]

# Embeddings and scores, losses, and gradients relative to their size.
TOLERANCES = {"fp32": (1e-4, 1e-4, 1e-3), "bf16": (1.5e-2, 5e-2, 0.15), "fp16": (4e-3, 1e-2, 0.05)}


@pytest.mark.parametrize(
    ("device", "precision", "compiled"),
    [
        ("cpu", "fp32", False),
        pytest.param(
            "cpu", "bf16", False, marks=pytest.mark.skipif(not has_avx512("bf16"), reason="the CPU lacks bf16")
        ),
        pytest.param("cuda", "bf16", False, marks=pytest.mark.gpu),
        pytest.param("cuda", "bf16", True, marks=pytest.mark.gpu),
        pytest.param("cuda", "fp16", True, marks=pytest.mark.gpu),
    ],
)
def test_embeddings_scores_losses_and_gradients(device, precision, compiled):
    case = np.load(SHARED / "ita-parity/case.npz")
    tensors = rename_tensors(safetensors.numpy.load_file(SHARED / "ita-parity/adapter.safetensors"))
    model = Adapter(ModelSpec(frames=8), tensors).build().place(pick_runtime(device, precision))
    if compiled:
        compile_tower(model.image)
    frames = F.normalize(model.encode_frames(case["frames"]), dim=-1)
    queries = model.encode_text(model.tokenize(case["queries"].tolist())[0])
    scores = affinity_scores(queries, frames)
    losses = retrieval_losses(scores * model.logit_scale, torch.tensor(case["query_video"], device=device))
    (1024 * sum(losses) / 2).backward()  # scaled, as fp16 is in training

    values, loss, gradient = TOLERANCES[precision]
    for name, ours in {"frame_embeddings": frames, "query_embeddings": queries, "scores": scores}.items():
        np.testing.assert_allclose(ours.detach().cpu(), case[name], atol=values, rtol=0)
    assert (frames.detach().cpu().numpy() * case["frame_embeddings"]).sum(-1).min() > 0.9995
    theirs = [float(case[name]) for name in ("loss_text_to_video", "loss_video_to_text", "loss")]
    assert [each.item() for each in (*losses, sum(losses) / 2)] == pytest.approx(theirs, abs=loss)
    gradients = rename_tensors({name[5:]: case[name] for name in case if name.startswith("grad/")})
    assert len(gradients) == 8
    for name, expected in gradients.items():
        ours = model.trained()[name].grad.cpu().numpy() / 1024
        assert np.linalg.norm(ours - expected) < gradient * np.linalg.norm(expected), name


def test_the_number_of_trained_values():
    assert sum(tensor.numel() for tensor in VideoCLIP(ModelSpec(frames=32)).trained().values()) == 1_566_730
