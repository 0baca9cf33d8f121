"""Any open_clip model gives open_clip's own embeddings, gets its own picture, and trains where it can."""

from pathlib import Path

import numpy as np
import open_clip
import pytest
import torch
from families import FAMILIES
from PIL import Image
from support import command, moving_picture, result_of

from prvr import UserError
from prvr.cache import build_cache, export_model
from prvr.dataset import Dataset, stream
from prvr.model import ModelSpec, VideoCLIP, load_adapter, pick_runtime, plain_clip
from prvr.model.encoders.stock import StockTextTower
from prvr.model.encoders.tokens import load_tokenizer
from prvr.prep import prepare
from prvr.search import index_folder, open_library
from prvr.train import train

FP32 = pick_runtime("cpu", "fp32")
SIGLIP, CORE = "ViT-B-16-SigLIP2", "PE-Core-B-16"
TEXTS = ["a dog", "Two\nlines, and_a DOG! 🐕", "word " * 200, "一个男人在做饭", "Ein Hund läuft &amp; springt."]


@torch.no_grad()
def assert_equals_open_clip(model, name, tag, tokenizer):
    stock, _, transform = open_clip.create_model_and_transforms(name, tag)
    frames = np.array([[moving_picture(t, 0, (model.picture.size,) * 2) for t in range(2)]])
    pictures = torch.stack([transform(Image.fromarray(frame)) for frame in frames[0]])
    expected = stock.eval().encode_image(pictures, normalize=False)
    close = {"atol": 1e-4, "rtol": 1e-3}
    torch.testing.assert_close(model.encode_frames(frames)[0], expected, **close)
    tokens, cut = model.tokenize(TEXTS)
    torch.testing.assert_close(model.encode_text(tokens), stock.encode_text(tokenizer(TEXTS), normalize=True), **close)
    assert cut == 1
    short, _, long, *_ = model.token_features(TEXTS)
    assert len(short) <= len(long) == model.max_tokens and short.isfinite().all()
    torch.testing.assert_close(short, model.token_features(TEXTS[:1])[0], **close)
    if not isinstance(model.text, StockTextTower):
        stocks = StockTextTower(stock).token_states(tokenizer(TEXTS).tolist())
        torch.testing.assert_close([short, long], [stocks[0][: len(short)], stocks[2]], **close)


@pytest.mark.parametrize("name", FAMILIES)
def test_each_family_equals_open_clip(family, name):
    model = VideoCLIP(plain_clip(family(name))).place(FP32)
    assert_equals_open_clip(model, family(name), None, open_clip.get_tokenizer(family(name)))
    assert ("SigLIP" in type(model.image).__name__) == (name == SIGLIP)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ViT-B-16-SigLIP", SIGLIP])
def test_siglip_equals_open_clip_with_its_real_weights(downloaded, name):
    model, text = VideoCLIP(plain_clip(downloaded(name))).place(FP32), open_clip.get_model_config(name)["text_cfg"]
    folder = load_tokenizer(model.spec.backbone).files[0].parent
    tokenizer = open_clip.tokenizer.HFTokenizer(str(folder), text["context_length"], **text["tokenizer_kwargs"])
    assert_equals_open_clip(model, name, "webli", tokenizer)


@pytest.mark.parametrize("name", [SIGLIP, CORE, "EVA02-B-16", "coca_ViT-B-32", "roberta-ViT-B-32"])
def test_any_transformer_trains_caches_and_searches(family, raw, shards, name):
    run = train(shards, backbone=family(name), epochs=1, batch_size=4, lr=1e-2)
    adapter = load_adapter(run / "last.safetensors")
    moved = {key for key, tensor in adapter.tensors.items() if "lora_B" in key and tensor.any()}
    assert {key.split(".")[0] for key in moved} == {"image", "text"}
    assert bool(adapter.spec.groups) == (name == SIGLIP)
    assert len(build_cache(run=run / "last.safetensors").videos) == 5
    index_folder(raw["videos"], run=run / "last.safetensors", workers=1)
    assert len(open_library().search("a wave", 3)) == 3


@pytest.mark.parametrize("name", [SIGLIP, CORE])
def test_srl_clip_trains_on_other_transformers_and_ita_on_top_of_it(family, event_shards, shards, name):
    settings = {"epochs": 1, "batch_size": 3, "lr": 1e-2}
    first = train(event_shards, backbone=family(name), lora_rank=4, contextualizer=1, **settings)
    models = load_adapter(first / "last.safetensors").build(), VideoCLIP(plain_clip(family(name)))
    second = load_adapter(train(shards, init=first / "last.safetensors", **settings | {"lr": 1e-9})).build()
    frames = np.array([[moving_picture(t, 0, (224, 224)) for t in range(4)]])
    tuned, plain, on_top = (model.place(FP32).encode_frames(frames) for model in (*models, second))
    assert (on_top - tuned).norm() < 0.2 * (plain - tuned).norm()
    exported = f"local-dir:{export_model(first / 'last.safetensors', 'merged')}"
    assert_equals_open_clip(models[0], exported, None, open_clip.get_tokenizer(exported))


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("convnext_base", {"groups": (), "frame_embedding": False}, "no attention for LoRA"),
        ("RN50", {"groups": (), "frame_embedding": False}, "no attention for LoRA"),
        (CORE, {"groups": (2,)}, "need a CLIP or SigLIP ViT"),
    ],
)
def test_what_cannot_train_is_refused(family, name, settings, message):
    with pytest.raises(UserError, match=message):
        VideoCLIP(ModelSpec(family(name), frames=4, **settings))


def test_a_dataset_holds_the_picture_that_its_model_wants_or_results_say_so(family, raw, shards, capsys):
    name = family("MobileCLIP2-S0")
    own = Dataset(prepare("custom", backbone=name, **raw))
    assert next(stream(own.split("val"), [np.arange(1)])).frames.shape[2:] == (256, 256, 3)
    for dataset, said in ((own.folder, False), (shards, True)):
        result = result_of("prvr-eval retrieval --overwrite", capsys, "--backbone", name, "--shards", dataset)
        assert ("this model wants them" in str(result)) == said
    assert "size" in command("prvr-prep custom --videos", raw["videos"], "--annotations", raw["annotations"])


def test_fetch_brings_the_tokenizer(family):
    Path(family(SIGLIP).removeprefix("local-dir:"), "tokenizer.json").rename("tokenizer.json")
    try:
        load_tokenizer.cache_clear()
        assert "Could not load" in command("prvr-cache fetch --backbone", family(SIGLIP))
    finally:
        Path("tokenizer.json").rename(Path(family(SIGLIP).removeprefix("local-dir:"), "tokenizer.json"))
    assert command("prvr-cache fetch --backbone", family(SIGLIP)) == 0
