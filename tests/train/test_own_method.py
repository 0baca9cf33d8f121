"""A method in a file outside the project gets all that the built-in ones get."""

import json
import re
import shutil
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import torch
from forked import in_new_process, start_command
from support import ROOT, command, contents, result_of, slow_ranks, start_beaten, unit

from prvr import UserError
from prvr.cache import build_cache, open_cache
from prvr.common.backbones import plain_name
from prvr.eval import Gallery, compare, retrieval
from prvr.model import load_adapter
from prvr.model.run_folder import read_metrics
from prvr.train import Method, Recipe, train
from prvr.train.state import State
from prvr.train.summary import summary_table

EXAMPLE = ROOT / "examples/neighbours.py"


@pytest.mark.slow
def test_the_example_is_killed_resumed_reloaded_compared_and_searched_with(shards, backbone, run, raw):
    shutil.copy(EXAMPLE, "my.py")
    mine, options = "--recipe my.py:Neighbours", f"--shards {shards} --backbone {backbone} --epochs 12 --batch-size 4"
    line = f"prvr-train {mine} {options} --set sharpness=20"
    training = start_command(line)
    while State.load(Path("runs/custom-Neighbours")).step < 6:
        assert training.is_alive()
        time.sleep(0.02)
    training.kill(), training.join()
    assert "Continuing after step" in in_new_process(line).stderr and command(f"{line} --out unbroken") == 0
    assert contents("runs/custom-Neighbours")["last.safetensors"] == contents("unbroken")["last.safetensors"]

    Path("my.py").write_text(EXAMPLE.read_text() + "\nopen('imported', 'w')\n")
    assert "pass --recipe my.py:Neighbours" in in_new_process("prvr-eval retrieval").stderr
    assert not Path("imported").exists()
    result = json.loads(in_new_process(f"prvr-eval retrieval {mine} --json").stdout)
    best = next(each for each in read_metrics(Path("unbroken")) if each.get("best"))
    assert (result["MnR"], result["score"]) == (best["MnR"], "the method's own") and "changed" not in result["model"]

    build_cache("ita.h5", run=run)
    rows = json.loads(in_new_process(f"prvr-eval compare ita.h5 feats.h5 {mine} --json").stdout)["rows"]
    assert rows[1]["label"].startswith("Neighbours") and rows[1]["SumR"] == pytest.approx(result["SumR"])

    assert in_new_process(f"prvr-search index {raw['videos']} --run runs/custom-Neighbours {mine}").returncode == 0
    cache = open_cache("feats.h5")
    hits = json.loads(in_new_process(f"prvr-search query {mine} --top 50 --json", cache.queries.table.text[0]).stdout)
    scores = {Path(hit["video"]).stem: hit["score"] for hit in hits["results"]}
    assert [scores[name] for name in cache.videos.id] == pytest.approx(soft_maxima(cache, 20)[0], abs=0.01)


def soft_maxima(cache, sharpness):
    cosines = np.einsum("qd,ctd->qct", cache.queries.embeddings, unit(cache.clips.embeddings[:]))
    return np.log(np.exp(sharpness * cosines).sum(-1)) / sharpness


def test_the_docs_show_the_example_and_it_is_short():
    code = EXAMPLE.read_text()
    assert code.count("\n") < 60 and code[code.index("from dataclasses") :] in (ROOT / "docs/training.md").read_text()


def test_every_analysis_uses_the_methods_score(shards, backbone, capsys):
    with start_beaten():
        run = train(shards, recipe=f"{EXAMPLE}:Neighbours", backbone=backbone, epochs=2, sharpness=3)
    cache = build_cache(run=run)
    assert (
        load_adapter(run).tensors["method.mix.weight"].any() and load_adapter(run).origin["changes"]["sharpness"] == 3
    )
    assert list(Gallery(cache).ranks) == slow_ranks(cache, soft_maxima(cache, 3)) != list(Gallery(cache, top_k=1).ranks)
    for analysis in ("grounding", "moments", "frames", "transitions", "sweep", "breakdown", "ranking", "report"):
        assert result_of(f"prvr-eval {analysis} --rerank bank", capsys)["model"].startswith("runs/custom-Neighbours")


class Everything(Method):
    """Dropout, running statistics, another width, and parameters in the score and in the loss."""

    @dataclass
    class Settings:
        size: int = 12

    def __init__(self, settings, width, frames):
        super().__init__(settings, width, frames)
        nn = torch.nn
        self.frames = nn.Sequential(
            nn.Dropout(0.2), nn.Linear(width, settings.size, bias=False), nn.BatchNorm1d(settings.size)
        )
        self.queries = nn.Linear(width, settings.size)
        self.share, self.weight = nn.Parameter(torch.zeros(())), nn.Parameter(torch.ones(()))

    def embed_frames(self, frames):
        return self.frames(frames.flatten(0, 1)).unflatten(0, frames.shape[:2])

    def embed_queries(self, queries):
        return self.queries(queries)

    def score(self, queries, frames):
        cosines = torch.einsum("qd,ctd->qct", queries, frames)
        return torch.lerp(cosines.amax(-1), cosines.mean(-1), self.share.sigmoid())

    def loss(self, batch):
        return torch.nn.functional.cross_entropy(self.weight * batch.logits, batch.query_video)


@pytest.fixture
def features(shards, backbone):
    return {
        key: build_cache(f"{split}.h5", shards=shards, backbone=backbone, split=split, precision="fp32").path
        for key, split in {"cache": "train", "val_cache": "val"}.items()
    }


def test_on_cached_features_all_is_trained_saved_and_applied_as_on_frames(features, shards, backbone):
    run, before = train(**features, recipe=Everything, epochs=4, batch_size=5, lr=0.02), Path("val.h5").read_bytes()
    tensors, best = load_adapter(run).tensors, next(line for line in read_metrics(run) if line.get("best"))
    assert (
        tensors["method.share"] != 0 and tensors["method.weight"] != 1 and tensors["method.frames.2.running_mean"].any()
    )
    from_frames = build_cache("frames.h5", run=run, shards=shards, precision="fp32")
    Path(backbone.removeprefix("local-dir:")).rename("away")
    try:
        derived, in_place = build_cache("mine.h5", run=run), build_cache("val.h5", run=run)
    finally:
        Path("away").rename(backbone.removeprefix("local-dir:"))
    assert derived.clips.embeddings[:] == pytest.approx(from_frames.clips.embeddings[:], abs=0.02)
    assert (
        retrieval(derived)["MnR"] == retrieval(in_place)["MnR"] == best["MnR"] and Path("val.h5").read_bytes() == before
    )
    assert compare(["val.h5", "mine.h5"])["rows"][0]["SumR"] == pytest.approx(read_metrics(run)[0]["SumR"])


def test_a_baseline_is_called_plain_only_if_nothing_in_it_was_trained(features, run, backbone):
    adapted = {key: build_cache(f"{key}.h5", run=run, split=path.stem).path for key, path in features.items()}
    for name, caches in {f"plain {Path(backbone).name}": features, "cached features": adapted}.items():
        table = summary_table(train(out=name, **caches, recipe=Everything, epochs=1))
        assert table.rows[0][0] == name and "CLIP" not in " ".join(table.notes)
    assert plain_name("ViT-B-32-quickgelu:openai") == "plain CLIP"
    assert plain_name("ViT-B-16-SigLIP2:webli") == "plain ViT-B-16-SigLIP2"


def test_a_method_never_sees_padding(event_shards, backbone):
    lengths = set()

    class Looking(Method):
        def embed_frames(self, frames):
            self.note(frames.shape[1])
            return frames

    Method.note = staticmethod(lengths.add)
    try:
        build_cache(run=train(event_shards, recipe=Looking, backbone=backbone, epochs=1))
    finally:
        del Method.note
    assert lengths == {4, 8, 12, 20}


def test_changed_code_continues_no_run_and_is_said_of_results(shards, backbone):
    line = f"prvr-train --shards {shards} --backbone {backbone} --epochs 1 --recipe my.py:Edited"
    Path("my.py").write_text(EXAMPLE.read_text().replace("Neighbours", "Edited"))
    assert command(line) == 0
    Path("my.py").write_text("# A remark changes no code.\n" + Path("my.py").read_text())
    assert command(line) == 0
    Path("my.py").write_text(Path("my.py").read_text().replace("frames + self", "frames - self"))
    assert "code: " in command(line)
    assert "the code of Edited has changed" in in_new_process("prvr-eval retrieval --recipe my.py:Edited").stdout


def test_an_installed_method_needs_no_naming(shards, backbone, monkeypatch):
    Path("site/mine-1.dist-info").mkdir(parents=True)
    Path("site/mine-1.dist-info/METADATA").write_text("Name: mine\nVersion: 1\n")
    Path("site/mine-1.dist-info/entry_points.txt").write_text("[prvr.recipes]\nInstalled = mine:Installed\n")
    Path("site/mine.py").write_text(EXAMPLE.read_text().replace("Neighbours", "Installed"))
    monkeypatch.syspath_prepend("site")
    assert command(f"prvr-train --shards {shards} --backbone {backbone} --epochs 1 --recipe Installed") == 0
    assert "the method's own" in in_new_process("prvr-eval retrieval").stdout


class Clashing(Method):
    @dataclass
    class Settings:
        lr: float = 1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"recipe": "nowhere.py:A"}, "no file nowhere.py"),
        ({"recipe": str(EXAMPLE)}, "Name the class"),
        ({"recipe": f"{EXAMPLE}:Other"}, "Choose from: Neighbours"),
        ({"recipe": f"{EXAMPLE}:Tensor"}, "name a subclass"),
        ({"recipe": "novel"}, "Choose from ita, srl-clip, situations"),
        ({"recipe": "situations"}, "trains on caches"),
        ({"recipe": Clashing}, "Rename yours"),
        ({"recipe": Everything, "top_k": 2}, "no setting 'top_k'"),
        ({"recipe": Everything, "size": "big"}, "size cannot be 'big'"),
    ],
)
def test_mistakes_get_one_line(shards, backbone, settings, message):
    with pytest.raises(UserError, match=re.escape(message)):
        train(shards, backbone=backbone, **settings)


class Mean(Recipe):
    """A whole recipe: it learns the mean of the training frames."""

    on_caches, criterion = True, "closeness"

    def __init__(self, setup):
        super().__init__(setup)
        self.frames = torch.tensor(setup.trains[0].clips.embeddings[:]).float()
        self.mean, self.spec, self.steps_an_epoch = torch.zeros(32, requires_grad=True), self.training, 20

    def trained(self):
        return {"mean": self.mean}

    def losses(self, epoch, skip):
        return ((self.frames - self.mean).square().sum() for _ in range(skip, 20))

    def validate(self):
        return {"closeness": -(self.frames.mean((0, 1)) - self.mean).norm().item()}

    def dump(self, tensors, epoch):
        return tensors["mean"].tobytes()


def test_a_whole_recipe_goes_through_the_same_seam(features):
    run = train(**features, recipe=Mean, lr=0.02, epochs=5)
    assert (
        run.name == "custom-Mean"
        and read_metrics(run)[0]["closeness"] < -0.5
        and read_metrics(run)[-1]["closeness"] > -0.02
    )


def test_only_the_catalogue_and_the_recipes_name_a_recipe():
    for path in (ROOT / "train").glob("*.py"):
        names = re.findall(r"""["'](?:ita|srl-clip|situations)["']|from \.recipes""", path.read_text())
        assert bool(names) == (path.name == "catalogue.py"), path
