"""A split, a loss, a backbone, a video and a cache are known by what they are, so a result is what it says."""

import json
import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import torch
from support import command, contents, result_of, write_csv, write_jsonl, write_raw, write_video

from prvr import UserError
from prvr.cache import build_cache
from prvr.eval import compare, retrieval, velociti
from prvr.model import ita_loss, load_adapter
from prvr.prep import prepare
from prvr.train import train

WEIGHT = 1


@pytest.fixture
def quick(backbone):
    return {"backbone": backbone, "epochs": 1, "batch_size": 4}


def unsplit(numbers, **options):
    """Prepare videos whose annotations name no split, and return each one's."""
    for number in numbers:
        if not (path := Path(f"videos/v{number}.mp4")).exists():
            write_video(path, frames=6, seed=number)
    write_csv(Path("all.csv"), [(f"v{number}", f"wave {number}") for number in numbers], ["video", "text"])
    videos = pd.read_parquet(
        prepare("custom", videos="videos", annotations="all.csv", frames=2, **options) / "videos.parquet"
    )
    return dict(zip(videos.video_id, videos.split))


def test_a_video_keeps_its_split_for_good():
    first = unsplit(range(14))
    assert set(first.values()) == {"train", "val"}
    for count in (15, 26):
        assert unsplit(range(count), overwrite=True).items() >= first.items()
    trained = [int(name[1:]) for name, split in first.items() if split == "train"]
    assert set(unsplit([*trained, 40], overwrite=True).items() - {("v40", "val")}) <= first.items()
    assert unsplit(range(41), overwrite=True).items() >= first.items() | {("v40", "val")}


def test_copies_and_renamed_videos_keep_the_split_of_their_content():
    first = unsplit(range(20))
    for number in range(20):
        shutil.copy(f"videos/v{number}.mp4", f"videos/v{100 + number}.mp4")
    for splits in (unsplit([*range(20), *range(100, 120)]), unsplit(range(100, 120), overwrite=True)):
        assert [splits[f"v{100 + number}"] for number in range(20)] == list(first.values())


def test_one_file_in_train_and_val_is_refused_at_prep():
    raw = write_raw(Path("raw"), train=3, val=2)
    shutil.copy("raw/videos/v1.mp4", "raw/videos/v4.mp4")
    with pytest.raises(UserError, match="the val video v4 is the train video v1"):
        prepare("custom", **raw)
    assert not list(Path("shards/custom").glob("*.tar"))


def test_evaluation_refuses_videos_that_the_run_trained_on(run, raw, quick, capsys):
    Path("videos").mkdir(), shutil.copy(raw["videos"] / "v3.mp4", "videos/other name.mp4")
    write_video(Path("videos/new.mp4"), seed=99)
    annotations = write_csv(Path("val.csv"), [("other name", "x"), ("new", "y")], ["video", "text"])
    shards = prepare("custom", videos="videos", annotations=annotations, frames=4)
    shutil.copy(run / "best.safetensors", "alone.safetensors")
    for line in ("retrieval", "grounding", "report"):
        assert "trained on 1 of the 2 videos" in command(f"prvr-eval {line} --run alone.safetensors --shards", shards)
    assert command("prvr-eval retrieval --cache train.h5 --split train --run", run) == 0
    assert "trained on 10 of these videos" in capsys.readouterr().out


def test_a_benchmarks_own_overlap_is_scored_and_said(quick, capsys):
    for split, names in {"train": "abc", "val": "de"}.items():
        write_jsonl(Path(f"files/charades_{split}.jsonl"), [{"video": name, "text": name} for name in names])
    for seed, name in enumerate("abcd"):
        write_video(Path(f"videos/{name}.mp4"), seed=seed)
    shutil.copy("videos/a.mp4", "videos/e.mp4")
    train(prepare("charades", annotations="files", videos="videos", frames=2), **quick)
    assert "The model was trained on 1 of these videos." in result_of("prvr-eval retrieval", capsys)["notes"]


def test_the_three_lines_follow_the_data(backbone, capsys):
    raw = write_raw(Path("raw"), train=4, val=3)

    def three_lines():
        assert command("prvr-prep custom --frames 4 --videos raw/videos --annotations raw/queries.csv") == 0
        assert command(f"prvr-train --shards shards/custom --epochs 1 --backbone {backbone}") == 0
        return result_of("prvr-eval grounding --cache feats.h5", capsys)

    first, earlier = three_lines(), contents("runs/custom")
    write_video(Path("raw/videos/new.mp4"), seed=50)
    raw["annotations"].write_text(raw["annotations"].read_text().replace("wave 1", "mended") + "new,late,0,1,val\n")
    second = three_lines()
    assert (second["videos"], second["queries"]) == (first["videos"] + 1, first["queries"] + 1)
    assert second == result_of("prvr-eval grounding --cache fresh.h5 --run runs/custom", capsys)
    assert contents("runs/earlier/custom-1") == earlier != contents("runs/custom")
    raw["annotations"].write_text(raw["annotations"].read_text().replace("wave 2", "only training changes"))
    assert three_lines()["model"] in ("runs/custom, epoch 1 of 1", "runs/custom, as it started, which no epoch beat")


def test_a_cache_never_scores_old_data_unmarked(backbone, capsys):
    raw = write_raw(Path("raw"), train=0, val=3)
    old = build_cache(shards=prepare("custom", **raw), backbone=backbone)
    raw["annotations"].write_text(raw["annotations"].read_text().replace("part 0,0,2", "part 0,,"))
    prepare("custom", **raw)
    capsys.readouterr(), retrieval(old)
    assert "OLD data" in capsys.readouterr().err
    assert result_of("prvr-eval grounding", capsys)["queries_without_moment"] == 3
    info = Path("shards/custom/dataset.json")
    info.write_text(info.read_text().replace('"packed": true', '"packed": false'))
    assert "OLD data" in result_of("prvr-eval grounding", capsys)["notes"][0]


def weighted(batch, w=1):
    return w * ita_loss(batch)


def by_global(batch):
    return weighted(batch, WEIGHT)


def closure(w):
    return lambda batch: w * ita_loss(batch)


class Scaled:
    def __init__(self, w):
        self.w = torch.tensor(w)

    def __call__(self, batch):
        return self.w * ita_loss(batch)


def with_global(w):
    globals()["WEIGHT"] = w
    return by_global


@pytest.mark.parametrize("make", [lambda w: partial(weighted, w=w), closure, Scaled, with_global])
def test_a_loss_is_known_by_all_that_it_computes_with(shards, quick, make, capsys):
    train(shards, "one", loss=make(1), **quick), train(shards, "one", loss=make(1), **quick)
    assert "Nothing left to do" in capsys.readouterr().err
    with pytest.raises(UserError, match="loss: "):
        train(shards, "one", loss=make(100), **quick)
    train(shards, "two", loss=make(100), seed=1, **quick)
    assert len(compare([build_cache(f"{name}.h5", run=name) for name in ("one", "two")])["rows"]) == 2


class Learnt(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.w = torch.nn.Parameter(torch.ones(()))

    def forward(self, batch):
        return self.w * ita_loss(batch)


@pytest.mark.parametrize("loss", [Learnt(), Learnt().forward, closure(torch.ones((), requires_grad=True))])
def test_a_loss_with_parameters_is_refused(shards, quick, loss):
    with pytest.raises(UserError, match="neither trained nor saved"):
        train(shards, loss=loss, **quick)


@pytest.mark.parametrize("caches", ["a.h5 a.h5 a.h5", "a.h5 copy.h5", "mine=a.h5 mine=copy.h5"])
def test_one_cache_is_not_several_seeds(run, caches):
    shutil.copy(build_cache("a.h5", run=run).path, "copy.h5")
    assert "not two seeds" in command(f"prvr-eval compare {caches}")


def test_other_weights_in_a_backbones_folder_are_noticed(make_backbone, shards, raw, capsys):
    shutil.copytree(make_backbone().removeprefix("local-dir:"), "clip")
    first = build_cache(shards=shards, backbone="local-dir:clip").clips.embeddings[:]
    assert command(f"prvr-search index {raw['videos']} --backbone local-dir:clip") == 0
    train(shards, "run", backbone="local-dir:clip", epochs=1)
    weights = Path("clip/open_clip_model.safetensors")
    from safetensors.torch import load, save

    tensors = load(weights.read_bytes())
    tensors["visual.proj"][5:] *= -1  # past the start of the tensor
    weights.write_bytes(save(tensors))
    assert "other weights" in result_of("prvr-eval retrieval", capsys)["model"]
    assert "--overwrite" in command(f"prvr-cache build --shards {shards} --backbone local-dir:clip")
    assert "--overwrite" in command(f"prvr-search index {raw['videos']}")
    assert "not those that this adapter" in command("prvr-cache build --run run --cache b.h5")
    assert "files: changed" in command(f"prvr-train --shards {shards} --out run --backbone local-dir:clip --epochs 1")
    assert (build_cache(overwrite=True).clips.embeddings[:] != first).any()


def test_a_moved_backbone_is_accepted(make_backbone, shards, raw, capsys):
    shutil.copytree(make_backbone().removeprefix("local-dir:"), "clip")
    train(shards, "run", backbone="local-dir:clip", epochs=1)
    assert command(f"prvr-search index {raw['videos']} --backbone local-dir:clip") == 0
    expected = result_of("prvr-eval retrieval --run run", capsys)
    Path("clip").rename("moved")
    assert "If it has moved" in command("prvr-search query waves")
    for cache in ("feats.h5", "new.h5"):
        assert (
            result_of(f"prvr-eval retrieval --run run --backbone local-dir:moved --cache {cache}", capsys) == expected
        )
    assert (
        command(f"prvr-search index {raw['videos']} --backbone local-dir:moved") == command("prvr-search query x") == 0
    )
    assert command(f"prvr-train --shards {shards} --out run --backbone local-dir:moved --epochs 1") == 0
    said = capsys.readouterr().err
    assert "Indexed 0 new" in said and "Nothing left to do" in said


@pytest.mark.parametrize("line", ["retrieval", "ranking", "sweep", "moments"])
def test_a_score_that_is_not_finite_never_ranks(run, line):
    assert "not finite" in command(f"prvr-eval {line} --temperature 1e-40 --run", run)


@pytest.mark.parametrize("group", ["clips", "queries"])
def test_a_cache_of_zeros_is_refused(run, group):
    shutil.copy(build_cache(run=run).path, "zeros.h5")
    with h5py.File("zeros.h5", "r+") as file:
        file[f"{group}/embeddings"][:] = 0
    for line in ("retrieval", "grounding"):
        assert "zeros.h5 holds embeddings that are zero" in command(f"prvr-eval {line} --cache zeros.h5")


def test_a_flipped_bit_anywhere_in_an_adapter_is_an_error_or_harmless(run):
    whole, expected = (run / "best.safetensors").read_bytes(), load_adapter(run)
    random, refused = np.random.default_rng(0), 0
    for place in [
        *random.integers(len(whole), size=100),
        *random.integers(int.from_bytes(whole[:8], "little"), size=200),
    ]:
        damaged = bytearray(whole)
        damaged[place] ^= 1 << random.integers(8)
        Path("bad.safetensors").write_bytes(damaged)
        try:
            loaded = load_adapter("bad.safetensors")
        except UserError as error:
            assert "bad.safetensors" in str(error)
            refused += 1
        else:
            assert (loaded.fingerprint(), loaded.spec, loaded.origin) == (
                expected.fingerprint(),
                expected.spec,
                expected.origin,
            )
    assert refused > 280


@pytest.mark.parametrize(
    ("data", "settings"),
    [
        ("shards", "contextualizer=1"),
        ("shards", "pooling=contextualizer"),
        ("shards", "pooling=mean --set top_k=2"),
        ("event_shards", "grouping=sliding"),
        ("event_shards", "finetune=true --set lora_rank=4"),
    ],
)
def test_a_recipe_refuses_settings_that_it_does_not_use(data, settings, backbone, request):
    line = f"prvr-train --epochs 1 --backbone {backbone} --set {settings} --shards"
    assert "has no use for the setting" in command(line, request.getfixturevalue(data))


@pytest.mark.parametrize("option", ["--top-k 2", "--threshold 0.1", "--best-frame"])
def test_a_sweep_refuses_what_its_grid_decides(run, option):
    assert "no use for" in command(f"prvr-eval sweep {option} --run", run)


def test_an_authors_checkpoint_is_scored_with_the_settings_beside_it():
    torch.save({"clip.visual.transformer.resblocks.0.attn.lora_A": torch.zeros(4, 8)}, "ckpt.best.pth.tar")
    theirs = {
        "lora_rank": 4,
        "lora_alpha": 32.0,
        "nce_frame_topk": 8,
        "nce_frame_topk_temperature": 0.1,
        "max_words": 32,
    }
    Path("hparams_train.json").write_text(json.dumps(theirs))
    spec = load_adapter("ckpt.best.pth.tar").spec
    assert (spec.lora_alpha, spec.scoring.top_k, spec.scoring.temperature, spec.max_tokens) == (32, 8, 0.1, 32)


def test_a_test_split_that_stands_in_for_val_says_so(raw, backbone, capsys):
    for name, numbers in {"my_train": range(5), "my_test": range(5, 8)}.items():
        write_csv(
            Path(f"files/{name}.csv"), [(f"v{number}", f"wave {number}") for number in numbers], ["video", "text"]
        )
    shards = prepare("custom", **raw | {"annotations": "files"})
    assert (
        command(f"prvr-train --epochs 2 --backbone {backbone} --shards", shards) == command("prvr-eval retrieval") == 0
    )
    shown = capsys.readouterr().out
    assert shown.count("the test split in my_test.csv") == shown.count("epoch was picked on") == 2


def test_velocitis_mean_leaves_out_the_control_test(run):
    cache = build_cache(run=run)
    tests = np.resize(["control", "coref", "chrono"], len(cache.queries.video))
    video = cache.clips.embeddings[:].astype(np.float32).mean(1)[cache.queries.video]
    true = np.where(tests[:, None] == "chrono", -video, video)
    table = cache.queries.table.assign(type=tests, false_text="other")
    result = velociti(
        replace(cache, queries=replace(cache.queries, table=table, embeddings=true, false_embeddings=-true))
    )
    assert result["accuracy"] == {"control": 100, "coref": 100, "chrono": 0} and result["mean"] == 50
