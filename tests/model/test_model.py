from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import open_clip
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support import moving_picture, slow_score, unit
from torch.nn import functional as F

from prvr import UserError
from prvr.common.backbones import resolve_backbone
from prvr.model import (
    Adapter,
    ModelSpec,
    Scoring,
    VideoCLIP,
    affinity_scores,
    pick_runtime,
    plain_clip,
    runtime,
    scores,
)
from prvr.model.encoders.attention import GroupedAttention
from prvr.model.matching import Stored
from prvr.model.runtime import compile_tower
from prvr.model.scorers import built_in_scorer
from prvr.model.tensors import snapshot

FP32 = pick_runtime("cpu", "fp32")
FRAMES = np.array([[moving_picture(t, clip, (224, 224)) for t in range(4)] for clip in range(5)])
TEXTS = ["a dog", "two\nlines 🐕", "word " * 200, *(f"query {'long ' * n}!" for n in range(20))]


def adapted(backbone, where=FP32, **settings):
    """With every trained tensor away from its start."""
    torch.manual_seed(0)
    model = VideoCLIP(ModelSpec(backbone, frames=4, **settings)).place(where)
    for tensor in model.trained().values():
        tensor.data += 0.05 * torch.randn_like(tensor)
    return model


@pytest.mark.parametrize(
    ("quick_gelu", "size", "tolerance"), [(True, 224, 1e-5), (False, 224, 1e-5), (True, 256, 2e-2)]
)
def test_plain_clip_equals_open_clip(make_backbone, quick_gelu, size, tolerance):
    name = make_backbone(quick_gelu=quick_gelu, image_size=size)
    stock, _, transform = open_clip.create_model_and_transforms(name)
    model = VideoCLIP(plain_clip(name)).place(FP32)
    pictures = torch.stack([transform(Image.fromarray(frame)) for frame in FRAMES[0]])
    torch.testing.assert_close(model.encode_frames(FRAMES)[0], stock.encode_image(pictures), atol=tolerance, rtol=1e-4)
    tokens, cut = model.tokenize(TEXTS)
    assert cut == 1
    torch.testing.assert_close(model.encode_text(tokens), stock.encode_text(open_clip.tokenize(TEXTS), normalize=True))


def gradients(model):
    logits = affinity_scores(model.encode_text(model.tokenize(TEXTS[:5])[0]), model.encode_frames(FRAMES))
    loss = F.cross_entropy(20 * logits, torch.arange(5, device=logits.device))
    return loss, torch.autograd.grad(loss, list(model.trained().values()))


@pytest.mark.parametrize("frame_embedding", [True, False])
def test_saving_memory_changes_no_gradient(backbone, frame_embedding):
    def with_memory(activation_bytes):
        model = adapted(backbone, replace(FP32, activation_bytes=activation_bytes), frame_embedding=frame_embedding)
        passes = []
        model.image.register_forward_pre_hook(lambda module, inputs: passes.append(len(inputs[0])))
        return gradients(model), passes

    (plenty, once), (little, in_chunks) = with_memory(1e9), with_memory(1.2e6)
    assert once == [5] and in_chunks == [2, 2, 1, 2, 2]
    torch.testing.assert_close(little, plenty)


def test_each_core_encodes_clips_of_its_own_to_the_same_embeddings(backbone, request):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    model, seen = adapted(backbone), set()
    together = model.encode_frames(FRAMES)
    model.image.register_forward_hook(lambda *_: seen.add((torch.get_num_threads(), torch.is_grad_enabled())))
    torch.set_num_threads(4)
    with torch.no_grad():
        torch.testing.assert_close(model.encode_frames(FRAMES[:2]), together[:2], atol=1e-4, rtol=1e-4)
    assert seen == {(2, False)} and torch.get_num_threads() == 4


def test_the_image_tower_compiles_whole_and_to_the_same_gradients(backbone):
    expected = gradients(adapted(backbone))
    model = adapted(backbone, replace(FP32, activation_bytes=1.2e6))
    compile_tower(model.image, partial(torch.compile, backend="aot_eager", fullgraph=True))
    torch.testing.assert_close(gradients(model), expected)


def test_uneven_chunks_are_recomputed_through_the_graph_that_they_went_forward_through(backbone):
    frames = np.concatenate([FRAMES, FRAMES[:3]])  # in chunks of 3, 3 and 2 clips
    models = [adapted(backbone), adapted(backbone, replace(FP32, activation_bytes=1.8e6))]
    torch.compiler.reset()
    compile_tower(models[1].image, partial(torch.compile, backend="aot_eager"))
    for model in models:
        model.encode_frames(frames).square().sum().backward()
    torch.testing.assert_close(*(model.image.frame_embedding.grad for model in models), rtol=1e-4, atol=1e-4)


def test_the_fused_kernel_never_gets_a_bias_that_alone_has_a_gradient(backbone, monkeypatch):
    fused = torch.nn.functional.scaled_dot_product_attention

    def as_on_a_gpu(q, k, v, bias):
        assert q.requires_grad or bias is None or not bias.requires_grad
        return fused(q, k, v, bias)

    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", as_on_a_gpu)
    model = adapted(backbone, lora_rank=0, frame_embedding=False, global_attention=False)
    model.encode_frames(FRAMES).square().sum().backward()
    assert all(block.grouped.relative_bias.grad.any() for block in model.image.blocks[-2:])


def test_an_adapter_reloads_on_its_own_backbone_only(backbone, make_backbone):
    model = adapted(backbone)
    adapter = Adapter.loads(Adapter(model.spec, snapshot(model.trained()), model.weights).dumps(), Path("adapter"))
    assert torch.equal(adapter.build().place(FP32).encode_frames(FRAMES), model.encode_frames(FRAMES))
    with pytest.raises(UserError, match="not those that this adapter"):
        replace(adapter, spec=replace(adapter.spec, backbone=make_backbone(seed=1))).build()


@pytest.mark.parametrize("name", ["ViT-B-32", "ViT-B/32", "ViT-B-32:openai", "ViT-B-32-quickgelu"])
def test_openai_weights_always_get_quickgelu(name):
    assert resolve_backbone(name) == "ViT-B-32-quickgelu:openai"


def test_other_standard_vits_keep_their_activation():
    assert resolve_backbone("ViT-H-14:laion2b_s32b_b79k") == "ViT-H-14:laion2b_s32b_b79k"


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("ViT-B-33", "no model"),
        ("ViT-H-14", "its tags are: laion2b"),
        ("local-dir:nowhere", "no weights in"),
    ],
)
def test_a_wrong_name_is_refused(name, message):
    with pytest.raises(UserError, match=message):
        VideoCLIP(plain_clip(name))


@given(
    st.integers(1, 9),
    st.integers(2, 4),
    st.sampled_from(["fixed", "shifted", "sliding"]),
    st.sampled_from([1, 3]),
)
def test_grouped_attention_equals_a_loop_over_groups(frames, size, kind, query_tokens):
    torch.manual_seed(0)
    shift = size // 2 if kind == "shifted" else 0
    attention = GroupedAttention(frames, size, shift, kind == "sliding", bias_start=0)
    bias = attention.relative_bias.data.normal_()
    q, k, v = torch.randn(3, 2, frames, 3, 2, 4)
    q = q[:, :, :query_tokens]
    if kind == "sliding":
        groups = [range(start, min(start + size, frames)) for start in range(max(1, frames - size + 1))]
    else:
        groups = [
            [t for t in range(start, start + size) if 0 <= t < frames] for start in range(shift - size, frames, size)
        ]
    expected = torch.zeros_like(q)
    for t in range(frames):
        mine = [group for group in groups if t in group]
        for group in mine:
            logits = [torch.einsum("cqhd,ckhd->cqhk", q[:, t], k[:, u]) / 2 + bias[t - u + size - 1] for u in group]
            values = torch.cat([v[:, u] for u in group], 1)
            expected[:, t] += torch.einsum("cqhk,ckhd->cqhd", torch.cat(logits, -1).softmax(-1), values) / len(mine)
    torch.testing.assert_close(attention(*(x.flatten(0, 1) for x in (q, k, v))), expected.flatten(0, 1))


@given(
    st.integers(0, 99),
    st.integers(1, 40),
    st.integers(1, 9),
    st.sampled_from([0.01, 0.05, 1]),
    st.sampled_from([None, -0.4, 0.2, 0.99]),
)
def test_scores_equal_the_papers_formula(seed, count, top_k, temperature, threshold):
    random = np.random.default_rng(seed)
    queries, frames = random.normal(size=(5, 6)), random.normal(size=(3, count, 6))
    frames[0] = frames[0, np.arange(count) // 2]  # a short video repeats its frames
    scoring = Scoring(top_k, temperature, threshold)
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(scores.TILE_QUERIES, "cpu", 2)
        patch.setitem(scores.TILE_FRAMES, "cpu", 2 * count)
        (ours,) = scores.clip_scores(
            torch.tensor(unit(queries)).float(), Stored(torch.tensor(unit(frames)).float()), [built_in_scorer(scoring)]
        )
    np.testing.assert_allclose(
        ours, [[slow_score(query, clip, scoring) for clip in frames] for query in queries], atol=2e-5
    )


def sliding_bars(seed, count):
    """Clips of a bar whose end moves right, then the same frames in reverse."""
    random = np.random.default_rng(seed)
    clips = np.zeros((count, 4, 224, 224, 3), np.uint8) + random.integers(60, size=(count, 1, 1, 1, 3), dtype=np.uint8)
    for clip in clips:
        for step, frame in enumerate(clip):
            frame[random.integers(24) : 200, : 56 * step + 56] = 255
    return np.concatenate([clips, clips[:, ::-1]]), torch.arange(2).repeat_interleave(count)


@pytest.mark.parametrize(("relative_bias", "accuracy"), [(True, 1.0), (False, 0.5)])
def test_only_the_relative_bias_lets_groups_tell_a_motion_from_its_reverse(backbone, relative_bias, accuracy):
    torch.manual_seed(0)
    spec = ModelSpec(backbone, 4, frame_embedding=False, global_attention=False, groups=(4, 4))
    model = VideoCLIP(replace(spec, relative_bias=relative_bias)).place(FP32)
    optimizer = torch.optim.Adam(model.trained().values(), 0.01)
    queries = model.encode_text(model.tokenize(["right", "left"])[0]).detach()

    def logits(frames):
        return model.logit_scale * affinity_scores(queries, model.encode_frames(frames)).T

    frames, direction = sliding_bars(seed=0, count=4)
    for _ in range(200):
        optimizer.zero_grad()
        if (loss := F.cross_entropy(logits(frames), direction)) < 0.01:  # at this rate, going on could undo it
            break
        loss.backward()
        optimizer.step()
    frames, direction = sliding_bars(seed=1, count=10)
    assert (logits(frames).argmax(1) == direction).float().mean() == accuracy


@pytest.mark.parametrize("settings", [{}, {"lora_layers": ("q", "k", "v")}])
def test_the_memory_estimate_covers_what_the_backward_pass_keeps(backbone, settings):
    model, storages = adapted(backbone, **settings), {}
    weights = {parameter.untyped_storage().data_ptr() for parameter in model.parameters()}

    def keep(tensor):
        storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        model.image(torch.from_numpy(FRAMES))
    kept = sum(storage.nbytes() for pointer, storage in storages.items() if pointer not in weights)
    estimate = 4 * 20 * model.image.positions.numel() * runtime.SAVED_VALUES * len(model.image.blocks)
    assert 0.6 * estimate < kept < 1.1 * estimate  # WORKING_VALUES has room for the rest
