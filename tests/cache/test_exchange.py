"""Features in other tools' forms. The files here are written and read as those tools' own code does it."""

import ast
import json
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support import command, contents, result_of, unit, write_csv, write_jsonl, write_video

from prvr import UserError
from prvr.cache import build_cache, export_tree, import_features, open_cache
from prvr.dataset import Dataset
from prvr.eval import Gallery, moments, retrieval, transitions
from prvr.model import load_adapter
from prvr.model.spec import MethodSpec
from prvr.prep import prepare
from prvr.train import Method, train


def manifest(lengths, split="val", **options):
    """Two queries a video. A video lasts 2 s for each of its rows."""
    rows = [
        {
            "vid_name": f"v{v}",
            "desc": f"Query {n}, of {v}.",
            "desc_id": 10 * v + n,
            "duration": 2 * length,
            "ts": [0, 1],
        }
        | {"split": split if isinstance(split, str) else split[v]}
        for v, length in enumerate(lengths)
        for n in range(2)
    ]
    return prepare("custom", annotations=write_jsonl(Path("a.jsonl"), rows), manifest_only=True, **options)


def features(lengths, width=6, text_width=6, seed=0):
    random = np.random.default_rng(seed)
    videos = {f"v{v}": random.normal(size=(length, width)).astype(np.float32) * 3 for v, length in enumerate(lengths)}
    texts = {
        (v, n): random.normal(size=(3 + n, text_width)).astype(np.float32) for v in range(len(lengths)) for n in (0, 1)
    }
    return videos, texts


def write_ms_sl(videos, texts, root=Path("tvr")):
    """Its rows are shuffled, and it numbers a video's queries the other way round."""
    folder, text = root / "FeatureData/i3d", root / "TextData"
    folder.mkdir(parents=True), text.mkdir()
    rows = [(f"{name}_{at}", row) for name, video in videos.items() for at, row in enumerate(video)]
    rows = rows[5:] + rows[:5][::-1]
    (folder / "feature.bin").write_bytes(np.array([row for _, row in rows]).tobytes())
    (folder / "id.txt").write_text(" ".join(name for name, _ in rows))
    (folder / "shape.txt").write_text(f"{len(rows)} {len(rows[0][1])}\n")
    (folder / "video2frames.txt").write_text(str({k: [f"{k}_{at}" for at in range(len(v))] for k, v in videos.items()}))
    (text / "tvrval.caption.txt").write_text("".join(f"v{v}#enc#{1 - n} query {n} of {v}\n" for v, n in texts))
    with h5py.File(text / "roberta_tvr_query_feat.hdf5", "w") as file:
        for (v, n), tokens in texts.items():
            file[f"v{v}#enc#{1 - n}"] = tokens
    return root


def write_clip_hdf5(videos, texts, root=Path("tvr")):
    (root / "FeatureData").mkdir(parents=True, exist_ok=True), (root / "TextData").mkdir(exist_ok=True)
    with h5py.File(root / "FeatureData/new_clip_vit_32_tvr_vid_features.hdf5", "w") as file:
        file.update(videos)
    with h5py.File(root / "TextData/clip_ViT_B_32_tvr_query_feat.hdf5", "w") as file:
        file.update({f"v{v}#enc#{n}": tokens[-1:] for (v, n), tokens in texts.items()})
    return root


def write_moment_detr(videos, texts, root=Path("qvh")):
    (root / "clip_features").mkdir(parents=True), (root / "clip_text_features").mkdir()
    for name, video in videos.items():
        np.savez_compressed(root / f"clip_features/{name}.npz", features=video)
    for (v, n), tokens in texts.items():
        np.savez(root / f"clip_text_features/qid{10 * v + n}.npz", last_hidden_state=tokens, pooler_output=tokens[-1])
    return root


@pytest.mark.parametrize("write", [write_ms_sl, write_clip_hdf5, write_moment_detr])
@settings(max_examples=5, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(lengths=st.lists(st.integers(1, 9) | st.integers(126, 300), min_size=2, max_size=5))
def test_videos_of_any_length_come_in_whole(write, tmp_path_factory, lengths):
    (videos, texts), home = features(lengths), tmp_path_factory.mktemp("import")
    cache = import_features(write(videos, texts, home / "tree"), manifest(lengths, out=home), home / "feats.h5")
    for row, video in enumerate(videos.values()):
        np.testing.assert_allclose(cache.clips.features(row), video, atol=1e-2)
        assert cache.clips.in_order(cache.clips.of_video(row))[1].tolist() == list(range(1, 2 * len(video), 2))
    for row, tokens in enumerate(texts.values() if write is not write_clip_hdf5 else ()):
        np.testing.assert_allclose(cache.tokens.of_query(row), tokens, atol=1e-2)
    if write is not write_ms_sl:
        scores = np.array(
            [[(unit(video) @ unit(text[-1])).max() for video in videos.values()] for text in texts.values()]
        )
        own = scores[np.arange(len(texts)), [v for v, _ in texts], None]
        ranks = Gallery(cache).ranks
        assert ((scores > own + 1e-3).sum(1) < ranks).all() and (ranks <= (scores > own - 1e-3).sum(1)).all()
        assert moments(cache)["queries"] == len(texts)


@pytest.mark.parametrize("text_width", [6, 9])
def test_text_and_video_of_two_models_are_not_compared_until_a_method_maps_them(text_width):
    import torch

    class Projected(Method):
        def __init__(self, settings, width, frames, text_width):
            super().__init__(settings, width, frames)
            self.text = torch.nn.Linear(text_width, width)

        def embed_queries(self, queries):
            return self.text(queries)

    lengths = [4, 7, 3, 5, 6, 4]
    shards, root = manifest(lengths, ["train"] * 3 + ["val"] * 3), write_ms_sl(*features(lengths, 6, text_width))
    assert command(f"prvr-cache import --features {root} --shards {shards}") == 0
    assert "not of one model" in command("prvr-eval retrieval")
    steps = transitions("feats.h5")
    assert (steps["clips"], len(steps["mean"])) == (3, 5) and 0 < steps["position_share"] < 100
    assert "no model" in command("prvr-search query dog --cache feats.h5")
    import_features(root, shards, "train.h5", split="train")
    run = train(cache="train.h5", val_cache="feats.h5", recipe=Projected, epochs=1)
    assert retrieval(build_cache("mine.h5", run=run))["queries"] == retrieval("mine.h5")["queries"] == 6
    assert command("prvr-eval report --cache mine.h5") == 0


def test_missing_ids_are_named_and_results_say_what_was_left_out(capsys):
    videos, texts = features([3, 4, 5, 6])
    del videos["v1"], texts[2, 1]
    line = f"prvr-cache import --features {write_moment_detr(videos, texts)} --shards {manifest([3, 4, 5, 6])}"
    assert "1 of 4 videos are not in qvh/clip_features:\n  v1\n" in command(line) and not Path("feats.h5").exists()
    assert command(f"{line} --allow-missing") == 0 and "  21" in capsys.readouterr().err
    result = result_of("prvr-eval retrieval", capsys)
    assert (result["coverage"], result["queries"]) == ("3 of 4 videos", 5) and "without 3 of" in result["protocol"]
    assert open_cache("feats.h5").queries.video.tolist() == [0, 0, 1, 2, 2]


def test_a_rerun_follows_the_manifest_and_replaces_nothing_else_unasked(capsys):
    line = f"prvr-cache import --features {write_moment_detr(*features([3, 4]))} --shards {manifest([3, 4])}"
    assert command(line) == command(line) == 0 and "Nothing left to do" in capsys.readouterr().err
    assert "--overwrite" in command(f"{line} --name other")
    Path("a.jsonl").write_text(Path("a.jsonl").read_text().replace("[0, 1]", "[2, 4]"))
    prepare("custom", annotations="a.jsonl", manifest_only=True)
    assert "prvr-cache import catches up" in result_of("prvr-eval moments", capsys)["notes"][0]
    assert command(line) == 0 and not result_of("prvr-eval moments", capsys)["notes"]


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("video2frames.txt", "__import__('pathlib').Path('sprung').touch()", "not a plain dict"),
        ("video2frames.txt", "{'v0': ['v0_0'], 'v1': ['v1_", "not a plain dict"),
        ("video2frames.txt", "{'v0': ['v0_0'], 'v1': ['v1_9']}", "lacks the frame 'v1_9' of v1"),
        ("feature.bin", "cut short", "disagree"),
        ("shape.txt", "", "disagree"),
        ("../../TextData/roberta_tvr_query_feat.hdf5", "x", "damaged"),
        ("../other_vid_features.hdf5", "x", "several kinds"),
    ],
)
def test_bad_files_get_one_sentence(file, content, message):
    root = write_ms_sl(*features([3, 4]))
    (root / "FeatureData/i3d" / file).write_text(content)
    assert message in command(f"prvr-cache import --features {root} --shards", manifest([3, 4]))
    assert not Path("sprung").exists() and not Path("feats.h5").exists()


def test_a_row_of_zeros_comes_in_and_one_of_nans_does_not():
    videos, texts = features([3, 4])
    videos["v0"][1] = 0
    cache = import_features(write_moment_detr(videos, texts), shards := manifest([3, 4]))
    assert not cache.clips.features(0)[1].any() and retrieval(cache)["queries"] == 4
    videos["v1"][1] = np.nan
    with pytest.raises(UserError, match="v1 holds numbers that are not finite"):
        import_features(write_moment_detr(videos, texts, Path("bad")), shards, "bad.h5")


def test_the_clip_file_goes_with_clips_text_where_both_kinds_share_a_tree():
    videos, texts = features([3, 4])
    root = write_clip_hdf5(videos, texts, write_ms_sl(*features([3, 4], 8, 7)))
    (root / "TextData/tvrval.caption.txt").unlink()
    clip = import_features(next(root.glob("FeatureData/*.hdf5")), shards := manifest([3, 4]), "clip.h5")
    i3d = import_features(root / "FeatureData/i3d", shards, "i3d.h5")
    assert (clip.data.one_space, clip.tokens, i3d.data.one_space, i3d.tokens.features.shape[1]) == (
        True,
        None,
        False,
        7,
    )


@pytest.mark.parametrize("form", ["ms-sl", "moment-detr"])
@pytest.mark.parametrize("trained", [False, True])
def test_export_then_import_gives_the_same_ranks(form, trained, run, shards, backbone):
    model = f"--run {run}" if trained else f"--shards {shards} --backbone {backbone}"
    assert command(f"prvr-cache export --format {form} --out tree {model}") == 0
    for split, ours in {"val": "feats.h5", "train": "feats-train.h5"}.items():
        assert command(f"prvr-cache import --features tree --shards {shards} --split {split} --cache {split}.h5") == 0
        assert Gallery(f"{split}.h5").ranks.tolist() == Gallery(ours).ranks.tolist()
    assert Gallery("val.h5", rerank="bank").ranks.tolist() == Gallery("feats.h5", rerank="bank").ranks.tolist()
    theirs = next(path for path in Path("tree").iterdir() if path.is_dir()) / "results.txt"
    theirs.write_text("trained for a week")
    assert command(f"prvr-cache export --format {form} --out tree") == 0 and theirs.exists()
    assert "train split too" in command(f"prvr-cache export --format {form} --out tree --split val")
    assert "another export" in command("prvr-cache export --out tree --format npy")


@pytest.fixture
def at_a_fixed_rate(backbone):
    """Videos of 1.2 to 9 s with awkward names, at a frame a second."""
    names = {"a b#1": 7, "día/x": 54, "c": 28, "d": 24}
    for seed, (name, frames) in enumerate(names.items()):
        write_video(Path("videos", f"{name}.mp4"), frames, seed=seed)
    rows = [(name, f"ünï {name}", 0, 1, "val" if n else "train") for n, name in enumerate(names)]
    shards = prepare("custom", videos="videos", annotations=write_csv(Path("a.csv"), rows), frames=4, fps=1)
    return [build_cache(f"{split}.h5", shards=shards, backbone=backbone, split=split) for split in ("train", "val")]


def test_a_fixed_rate_gives_a_row_a_step(at_a_fixed_rate):
    train, val = at_a_fixed_rate
    assert [len(train.clips.features(0)), *(len(val.clips.features(row)) for row in range(3))] == [1, 9, 5, 4]
    assert val.clips.in_order(val.clips.of_video(0))[1].tolist() == [second + 0.5 for second in range(9)]
    assert Dataset("shards/custom").split("val").padding.tolist() == [0, 0, 3, 0, 3, 0]
    assert "Leave it out" in command("prvr-prep custom --videos videos --annotations a.csv --name x --fps 1 --window 9")


def test_ms_sl_would_load_the_tree(at_a_fixed_rate):
    root = export_tree(at_a_fixed_rate, "tree", "ms-sl") / "custom"
    folder, val = root / "FeatureData/prvr", at_a_fixed_rate[1]
    shape, ids = tuple(map(int, (folder / "shape.txt").read_text().split())), (folder / "id.txt").read_bytes().split()
    rows = dict(
        zip((name.decode("ISO-8859-1") for name in ids), np.fromfile(folder / "feature.bin", np.float32).reshape(shape))
    )
    frames = ast.literal_eval((folder / "video2frames.txt").read_text())
    captions = {
        split: (root / f"TextData/custom{split}.caption.txt").read_text("utf-8") for split in ("train", "val", "test")
    }
    assert captions["test"] == captions["val"] != captions["train"]
    with h5py.File(root / "TextData/roberta_custom_query_feat.hdf5") as texts:
        for row, line in enumerate(captions["val"].splitlines()):
            key, caption = line.strip().split(" ", 1)
            assert caption == val.queries.table.text[row] and texts[key][...].shape[0] > 3
            np.testing.assert_array_equal([rows[name] for name in frames[key.split("#")[0]]], val.clips.features(row))
    back = import_features("tree", "shards/custom", "back.h5")
    assert Gallery(back).ranks.tolist() == Gallery(val).ranks.tolist()


def test_moment_detr_would_load_the_tree(at_a_fixed_rate, capsys):
    root, val = export_tree(at_a_fixed_rate, "tree", "moment-detr"), at_a_fixed_rate[1]
    assert "--clip_length 1." in capsys.readouterr().err
    for row, meta in enumerate(map(json.loads, (root / "val.jsonl").read_text().splitlines())):
        np.testing.assert_array_equal(
            np.load(f"tree/clip_features/{meta['vid']}.npz")["features"], val.clips.features(row)
        )
        text = np.load(f"tree/clip_text_features/qid{meta['qid']}.npz")
        assert text["last_hidden_state"].ndim == 2 and text["pooler_output"].shape == (32,)
        assert (meta["relevant_windows"], meta["relevant_clip_ids"], len(meta["saliency_scores"])) == ([[0, 1]], [0], 1)


def test_an_adapter_cannot_name_a_file_to_import(run, shards):
    Path("trap.py").write_text("open('sprung', 'w')")
    adapter = load_adapter(run)
    spec = replace(adapter.spec, method=MethodSpec("trap.py:Trap", "trap.py", "", {}, 32))
    Path("a.safetensors").write_bytes(replace(adapter, spec=spec).dumps())
    assert command(f"prvr-cache build --run a.safetensors --shards {shards}") and not Path("sprung").exists()


def test_a_shared_adapter_loads_from_the_hub_and_has_a_card(run, shards, monkeypatch, capsys):
    from huggingface_hub import constants

    assert command(f"prvr-cache export --format adapter --run {run} --out shared") == 0
    card = Path("shared/README.md").read_text()
    assert "| Trained on | custom |" in card and "| Plain backbone |" in card and "| This run |" in card
    assert str(run.parent.parent) not in card
    repository, commit = Path("hub/models--lab--tiny"), "0" * 40
    (repository / "refs").mkdir(parents=True), (repository / "snapshots").mkdir()
    (repository / "refs/main").write_text(commit)
    (repository / "snapshots" / commit).symlink_to(Path("shared").resolve())
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(repository.parent.resolve()))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    result = result_of(f"prvr-eval retrieval --run hf-hub:lab/tiny --shards {shards}", capsys)
    assert result["model"].startswith("hf-hub:lab/tiny, epoch") and result == result_of("prvr-eval retrieval", capsys)
    assert result["MnR"] == retrieval(build_cache("own.h5", run=run))["MnR"]
    assert "export --format adapter" in command(
        f"prvr-cache build --cache x.h5 --run hf-hub:lab/none --shards {shards}"
    )
    Path("shared/README.md").write_text("edited")
    assert command(f"prvr-cache export --format adapter --run {run} --out shared") == 0
    assert contents("shared")["README.md"] == b"edited"
