import re
from pathlib import Path

import numpy as np
import pytest
import torch
from support import SHARED, command, contents, result_of, write_jsonl
from torch.nn import functional as F

from prvr.cache import build_cache, import_features, open_cache
from prvr.eval import Gallery, retrieval
from prvr.eval.spans import predicted_moments
from prvr.model import load_adapter
from prvr.model.matching import Match, Stored
from prvr.model.ms_sl import MSSL, WINDOWS, best_windows
from prvr.model.run_folder import read_metrics
from prvr.prep import prepare
from prvr.train import train
from prvr.train.loop import Trainer
from prvr.train.recipes.ms_sl import MSSLRecipe, _negatives, loss_terms

OURS = {
    "^query_": "tokens.",
    "^clip_": "bins.",
    "^frame_": "frames.",
    r"input_proj\.LayerNorm": "input_norm",
    r"input_proj\.net\.1": "project",
    r"pos_embed\.LayerNorm": "position_norm",
    r"pos_embed\.position_embeddings": "positions",
    r"encoder\.self\.": "",
    r"encoder\.output\.dense": "out",
    r"encoder\.output\.LayerNorm": "out_norm",
    r"mapping_linear\.0": "key",
    r"mapping_linear\.1": "value",
    "modular_vector_mapping": "token_weight",
}


def our_name(name):
    for theirs, ours in OURS.items():
        name = re.sub(theirs, ours, name)
    return name


@pytest.mark.shared
def test_it_matches_the_authors_model():
    from safetensors.torch import load_file

    case = {name: torch.from_numpy(array) for name, array in np.load(SHARED / "mssl-parity/case.npz").items()}
    weights = {our_name(name): x for name, x in load_file(SHARED / "mssl-parity/weights.safetensors").items()}
    model = MSSL(MSSL.Settings(width=32, dropout=0), 24, 1, 20)
    model.load_state_dict(weights | {"bins.positions.weight": weights["bins.positions.weight"][:32]})
    videos, queries = [case[f"video/{n}"] for n in range(4)], model.embed_tokens([case[f"query/{n}"] for n in range(7)])

    def assert_close(ours, name):
        torch.testing.assert_close(ours, case[name].float(), atol=1e-5, rtol=1e-5)

    bins, _, detail = model.embed_videos(videos)
    stored = Stored(F.normalize(bins, dim=2), more={"norms": bins.norm(dim=2), "detail": detail})
    for ours, name in zip(
        model.scorer().branches(Match(F.normalize(queries), stored)), ["clip_scores", "frame_scores"]
    ):
        assert_close(ours.T, name)
    terms = loss_terms(model, queries, *model.views(videos), case["query_video"].long(), pool=1)
    for name, term in terms.items():
        assert_close(term, f"loss_{name}")
    assert_close(loss := sum(terms.values()), "loss")
    loss.backward()
    for name in (gradients := [name for name in case if name.startswith("grad/")]):
        assert_close(model.get_parameter(our_name(name.removeprefix("grad/"))).grad, name)
    assert len(gradients) == 5


def test_the_best_window_is_the_argmax():
    scores = torch.randn(3, len(WINDOWS), 200, generator=torch.Generator().manual_seed(0))
    assert (best_windows(scores) == scores.argmax(1)).all()


@pytest.mark.parametrize(("pool", "expected"), [(None, {0, 1, 2, 4}), (2, {2, 4}), (1, {4}), (9, {0, 1, 2, 4})])
def test_negatives_come_from_the_pool_and_are_never_right(pool, expected):
    scores = torch.arange(5.0).expand(300, 5)
    assert set(_negatives(scores, scores == 3, pool).tolist()) == expected


@pytest.fixture
def scenes():
    """Imported features of three scenes a video. A query's tokens, of another width, name one scene's two traits."""
    random, rows = np.random.default_rng(0), []
    looks, names = random.normal(size=(2, 8, 24)), random.normal(size=(2, 8, 12))
    Path("tree/video").mkdir(parents=True), Path("tree/text").mkdir()
    for video in range(80):
        traits, lengths = random.integers(8, size=(3, 2)), random.integers(4, 60, 3)
        frames = np.repeat(looks[0, traits[:, 0]] + looks[1, traits[:, 1]], lengths, 0)
        np.savez(f"tree/video/v{video}.npz", features=frames + 0.2 * random.normal(size=frames.shape))
        for (first, second), end, length in zip(traits, lengths.cumsum().tolist(), lengths.tolist()):
            np.savez(f"tree/text/qid{len(rows)}.npz", last_hidden_state=[names[0, first], names[1, second]])
            row = {"video": f"v{video}", "text": "x", "query_id": len(rows), "ts": [end - length, end]}
            rows.append(row | {"duration": len(frames), "split": "train" if video < 68 else "val"})
    shards = prepare("custom", annotations=write_jsonl(Path("a.jsonl"), rows), manifest_only=True)
    return {
        name: import_features("tree", shards, f"{split}.h5", split=split)
        for name, split in [("cache", "train"), ("val_cache", "val")]
    }


def test_it_learns_from_imported_features_and_works_in_every_analysis(scenes, capsys):
    settings = "--epochs 25 --lr 3e-3 --set width=32 --set hard_after=20 --set patience=none"
    assert command(f"prvr-train --recipe ms-sl --cache train.h5 --val-cache val.h5 {settings}") == 0
    lines, result = read_metrics(Path("runs/custom-ms-sl")), result_of("prvr-eval retrieval", capsys)
    assert lines[0]["R@1"] < 30 and result["R@1"] > 50
    assert result["MnR"] == lines[load_adapter("runs/custom-ms-sl").epoch]["MnR"]
    assert result_of("prvr-eval grounding", capsys)["within_video"]["R@1"] > 60
    for line in ("breakdown", "ranking", "moments", "report", "compare feats.h5", "submission --format tvr"):
        assert command(f"prvr-eval {line}") == 0
    assert "no token features" in command("prvr-eval retrieval --rerank bank")
    assert "--features" in command("prvr-search query x --cache feats.h5")

    cache = open_cache("feats.h5")
    for row, (span,) in enumerate(predicted_moments(Gallery(cache), 1)):
        video = cache.queries.video[row]
        means = [cache.clips.features(video)[first:stop].mean(0) for first, stop in WINDOWS]
        cosines = means / np.linalg.norm(means, axis=1, keepdims=True) @ cache.queries.embeddings[row]
        edges = cache.clips.frame_spans[video]
        nearly_best = WINDOWS[cosines > cosines.max() - 1e-3]
        assert span.tolist() in [[edges[first, 0], edges[stop - 1, 1]] for first, stop in nearly_best]

    Path("val.h5").unlink()
    assert result_of("prvr-eval retrieval", capsys)["R@1"] == result["R@1"]
    assert "holds the val split" in command("prvr-eval retrieval --split train")


def test_it_trains_on_our_own_caches_resumes_and_scores_another_split(shards, backbone, monkeypatch):
    caches = [build_cache(f"{split}.h5", shards=shards, backbone=backbone, split=split) for split in ("train", "val")]
    settings = {"cache": caches[0], "val_cache": caches[1], "width": 8, "epochs": 3, "batch_size": 4, "hard_after": 1}
    whole, step = train(out="whole", **settings), Trainer.step

    def stopping(self, loss):
        if self.state.step == 4:
            raise KeyboardInterrupt
        step(self, loss)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Trainer, "step", stopping)
        train(out="run", **settings)
    assert contents(train(out="run", **settings))["last.safetensors"] == contents(whole)["last.safetensors"]
    assert retrieval(build_cache("a.h5", run=whole))["MnR"] == read_metrics(whole)[1 + load_adapter(whole).epoch]["MnR"]
    assert len(build_cache("b.h5", run=whole, features="train.h5").videos) == retrieval("b.h5")["videos"] == 10
    assert "--features" in command(f"prvr-cache build --cache c.h5 --run whole --shards {shards}")


def test_it_stops_when_patience_runs_out_and_is_then_finished(scenes, monkeypatch, capsys):
    sums = iter([100, 110, 120, 115, 120])
    monkeypatch.setattr(MSSLRecipe, "validate", lambda self: {"SumR": next(sums)})
    for _ in range(2):
        run = train(**scenes, width=8, patience=2)
    assert (load_adapter(run).epoch, len(read_metrics(run))) == (2, 5)
    assert "has had its 4 epochs" in capsys.readouterr().err
