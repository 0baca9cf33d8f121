import shutil
from pathlib import Path

import numpy as np
import open_clip
import pytest
import torch
from PIL import Image
from support import command, contents, moving_picture, unit, write_jsonl

from prvr import UserError
from prvr.cache import build_cache, export_features, export_model
from prvr.eval import Gallery, event_retrieval, retrieval, velociti
from prvr.model import ModelSpec, VideoCLIP, load_adapter, pick_runtime
from prvr.model.run_folder import read_metrics
from prvr.prep import Dataset, prepare, stream
from prvr.train import Setup, loop, train
from prvr.train.data import from_shards
from prvr.train.job import plan_for
from prvr.train.recipes.srl import SRLCLIP
from prvr.train.world import World

FP32 = pick_runtime("cpu", "fp32")
FRAMES = np.array([[moving_picture(t, 0, (224, 224)) for t in range(4)]])


def make_recipe(shards, backbone, **settings):
    dataset = Dataset(shards)
    plan = plan_for(
        from_shards([dataset.folder]), {"backbone": backbone, "contextualizer": 2, "lora_rank": 4, **settings}
    ).plan
    return SRLCLIP(Setup(plan, [dataset.split("train")], dataset.split("val"), FP32, World()))


def slow_infonce(visuals, texts, names, negatives, scale):
    total = 0
    for own, (visual, text) in enumerate(zip(unit(visuals), unit(texts))):
        rivals = [other for other in range(len(texts)) if other == own or names[other] != names[own]]
        to_texts = [*unit(texts)[rivals], *negatives[own]]
        for logits in (np.array(to_texts) @ visual, unit(visuals)[rivals] @ text):
            total += np.log(np.exp(scale * logits).sum()) - scale * visual @ text
    return total / len(texts) / 2


@pytest.mark.parametrize("weights", [(1, 1, 0.25, 0.25), (1, 0, 0, 0), (0, 1, 0, 0), (0, 0, 1, 0), (0, 0, 0, 1)])
@torch.no_grad()
def test_the_losses_equal_a_slow_version(event_shards, backbone, weights):
    named = dict(zip(["clip_event", "vc_event", "clip_video", "vc_video"], weights))
    recipe = make_recipe(event_shards, backbone, negatives=5, **named)  # all five other verbs
    model, (source,) = recipe.model, recipe.sources
    batch = next(stream(source.split, [source.clips]))

    def embed(events):
        return model.encode_text(model.tokenize([each.template() for each in events])[0]).numpy()

    views, videos, events, waiting = ([], []), ([], [], []), [], iter(source.events)
    for frames, present in zip(batch.frames, source.present):
        count = present.sum()
        embedded = model.encode_frames(frames[None, : 4 * count]).view(1, count, 4, -1)  # never sees the padding
        event_tokens, video_token = model.contextualizer(embedded, torch.ones(1, count, dtype=torch.bool))
        events += [next(waiting) for _ in range(count)]
        views[0].extend(unit(embedded[0]).mean(1)), views[1].extend(event_tokens[0].numpy())
        if count > 1:
            parts = unit(embedded[0]).mean((0, 1)), video_token[0].numpy(), embed(events[-count:]).mean(0)
            [each.append(part) for each, part in zip(videos, parts)]
    names = [event.template() for event in events]
    negatives = [embed(source.swapper.swap(event, 5, np.random.default_rng(0))) for event in events]
    assert len(set(names)) < len(names) and len(videos[0]) == len(batch.clips) - 1
    terms = [slow_infonce(view, embed(events), names, negatives, model.logit_scale) for view in views]
    terms += [slow_infonce(view, videos[2], range(99), [[]] * 99, model.logit_scale) for view in videos[:2]]
    assert recipe.loss(source, source.clips, batch, 1).item() == pytest.approx(np.dot(weights, terms), abs=2e-3)


def test_a_frozen_text_tower_encodes_each_prompt_once(event_shards, backbone):
    recipe, calls = make_recipe(event_shards, backbone, negatives=2, negative_pool=4), []
    recipe.model.text.register_forward_hook(lambda *_: calls.append(1))
    (source,) = recipe.sources
    first, second = (source.prompts(recipe.model, source.clips, epoch) for epoch in (1, 2))
    assert len(calls) == len(source.clips) and torch.equal(first.true, second.true)
    assert not torch.equal(first.false, second.false)


def test_events_pick_the_recipe_and_the_last_epoch_is_the_result(srl_run):
    adapter = load_adapter(srl_run)
    assert (adapter.origin["recipe"], adapter.epoch, adapter.spec.lora_alpha) == ("srl-clip", 2, 4)
    assert {name.split(".")[0] for name in adapter.tensors} == {"image", "contextualizer"}
    assert adapter.tensors["image.blocks.0.qkv.k.lora_B.weight"].shape == (32, 4)
    cache = build_cache(run=srl_run)
    assert (cache.clips.event_tokens.shape, cache.clips.video_tokens.shape) == ((4, 5, 32), (4, 32))
    assert event_retrieval(cache).items() <= read_metrics(srl_run)[-1].items()


def test_event_retrieval_equals_a_slow_version(srl_run):
    cache, ranks, preferred = build_cache(run=srl_run), [], []
    prompts = dict(zip(cache.queries.table.text, cache.queries.embeddings))
    for row, (text, video) in enumerate(zip(cache.queries.table.text, cache.queries.video)):
        first = 4 * int(2 * cache.queries.windows[row, 0, 0])
        event = (
            np.concatenate(cache.clips.embeddings[:][cache.clips.video == video])[first : first + 4]
            .astype(float)
            .mean(0)
        )
        ranks.append(sum(other @ event >= prompts[text] @ event for other in prompts.values()))
        preferred.append(prompts[text] @ event > cache.queries.false_embeddings[row] @ event)
    result = event_retrieval(cache)
    assert (result["MnR"], result["verb_swap"]) == pytest.approx((np.mean(ranks), 100 * np.mean(preferred)))


def test_an_interrupted_run_ends_like_an_unbroken_one(event_shards, backbone, monkeypatch):
    options = {"backbone": backbone, "epochs": 2, "batch_size": 3, "contextualizer": 1, "lr": 1e-3, "device": "cpu"}
    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="143"):
        patch.setattr(World, "any", lambda world, flag, steps=iter(range(9)): next(steps) == 3)  # noqa: B008
        train(event_shards, "run", **options)
    assert loop.State.load(Path("run")).step == 4
    finished = [contents(train(event_shards, name, **options))["last.safetensors"] for name in ("run", "unbroken")]
    assert finished[0] == finished[1]


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"lora_layers": ["q", "v", "out", "up", "down"], "lora_towers": ["image", "text"], "negatives": 0},
        {"finetune": True, "data_share": 0.5, "contextualizer": 0},
    ],
    ids=["default", "lora-everywhere", "finetune"],
)
def test_stock_open_clip_loads_an_export_to_the_same_embeddings(event_shards, backbone, settings):
    run = train(
        event_shards,
        "run",
        **{"backbone": backbone, "epochs": 1, "batch_size": 3, "lr": 0.01, "contextualizer": 1, **settings},
    )
    assert command("prvr-cache export --run run") == 0
    stock, _, transform = open_clip.create_model_and_transforms("local-dir:exports/run")
    model, pictures = (
        load_adapter(run).build().place(FP32),
        torch.stack([transform(Image.fromarray(x)) for x in FRAMES[0]]),
    )
    torch.testing.assert_close(stock.encode_image(pictures), model.encode_frames(FRAMES)[0], atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(
        stock.encode_text(open_clip.tokenize("a b"), normalize=True), model.encode_text(model.tokenize(["a b"])[0])
    )
    assert not torch.allclose(
        stock.encode_image(pictures), open_clip.create_model(backbone).encode_image(pictures), atol=0.01
    )


def test_ita_sits_on_an_srl_run_and_then_stands_alone(srl_run, shards, run):
    under = load_adapter(shutil.copytree(srl_run, "srl"))
    stacked = train(shards, "stacked", init="srl", epochs=1, lr=1e-9, groups=[], precision="fp32")
    with pytest.raises(UserError, match=r"init: events@\w+ there, None now"):
        train(shards, "stacked", backbone=under.spec.backbone, epochs=1, lr=1e-9, groups=[])
    shutil.rmtree("srl")
    ours = build_cache(run=stacked).adapter.build().place(FP32).encode_frames(FRAMES)
    torch.testing.assert_close(ours, under.build().place(FP32).encode_frames(FRAMES), atol=1e-4, rtol=1e-4)
    with pytest.raises(UserError, match="several frames at once"):
        export_model(run, "out")
    onwards = load_adapter(train(shards, "onwards", init=stacked, epochs=1, lr=1e-9))
    assert onwards.spec.base == under.spec and onwards.tensors.keys() == load_adapter(stacked).tensors.keys()


def test_features_are_exported_a_file_a_video(srl_run, run):
    assert command("prvr-cache export --cache feats.h5 --out npy --run", srl_run) == 0
    cache, features = build_cache(), np.load("npy/e8.npy")
    assert (features.shape, features.dtype) == ((28, 32), np.float32)
    own = cache.clips.video == list(cache.videos.id).index("e8")
    assert np.linalg.norm(features, axis=1) == pytest.approx(cache.clips.norms[own].ravel()[:28], rel=1e-3)
    with pytest.raises(UserError, match="another export"):
        export_features(build_cache("other.h5", run=run), "npy")


def test_trimmed_clips_pool_by_the_mean_in_both_directions(raw, srl_run):
    Path("a.csv").write_text("key,vid_key,video_id,sentence\n" + "".join(f"r,m,v{n},clip {n}\n" for n in range(12)))
    cache = build_cache(run=srl_run, shards=prepare("msrvtt", videos=raw["videos"], annotations="a.csv"))
    scores = cache.queries.embeddings @ unit(unit(cache.clips.embeddings[:]).mean(1)).T
    result = retrieval(cache)
    assert result["MnR"] == (scores >= scores.diagonal()[:, None] - 1e-6).sum(1).mean()
    assert result["video_to_text"]["MnR"] == (scores >= scores.diagonal() - 1e-6).sum(0).mean()
    by_token = cache.queries.embeddings @ unit(cache.clips.video_tokens[:]).T
    assert list(Gallery(cache, pooling="contextualizer").ranks) == list(
        (by_token >= by_token.diagonal()[:, None] - 1e-6).sum(1)
    )


def test_velociti_is_scored_per_test_and_never_trained_on(raw, backbone, event_shards):
    rows = [
        {"test_name": "ab"[n % 2], "video_id": f"v{n}.mp4", "pos": f"take {n}", "neg": f"take {(n + 5) % 12}"}
        for n in range(12)
    ]
    rows.append({"test_name": "tie", "video_id": "v0", "pos": "same", "neg": "same"})
    shards = prepare("velociti", videos=raw["videos"], annotations=write_jsonl(Path("tests.jsonl"), rows))
    cache = build_cache(shards=shards, backbone=backbone, precision="fp32")
    model = VideoCLIP(cache.adapter.spec).place(FP32)
    videos = model.encode_frames(next(stream(Dataset(shards).split("val"), [np.arange(12)])).frames).mean(1)
    true, false = (model.encode_text(model.tokenize([row[key] for row in rows[:12]])[0]) for key in ("pos", "neg"))
    right = 100.0 * (((true - false) * videos).sum(1) > 0).numpy()
    assert velociti(cache)["accuracy"] == pytest.approx({"a": right[::2].mean(), "b": right[1::2].mean(), "tie": 0})
    for sources in ([shards], [event_shards, shards]):
        with pytest.raises(UserError, match="licence forbids"):
            train(sources, backbone=backbone)


def test_a_spec_refuses_packed_and_split_lora_together():
    with pytest.raises(UserError, match="lora_layers takes"):
        ModelSpec(lora_layers=("qkv", "q"))
