"""What a run chooses for a small collection, and which adapter it calls best."""

import json
from pathlib import Path

import pytest
from support import command

from prvr.manifests.benchmarks import load_benchmark
from prvr.model import load_adapter
from prvr.train import train
from prvr.train.loop import Trainer
from prvr.train.plan import make_plan
from prvr.train.recipes.ita import ITA


def settings(run):
    return json.loads((Path(run) / "run.json").read_text())["settings"]


def test_a_small_collection_gets_the_small_settings_and_is_told(shards, backbone, capsys):
    assert command(f"prvr-train --shards {shards} --epochs 1 --backbone", backbone) == 0
    assert settings("runs/custom").items() >= {"top_k": 1, "relative_bias_start": -10, "batch_size": 8}.items()
    table = " ".join(capsys.readouterr().out.split())
    assert "prvr chose top_k = 1" in table and "epochs =" not in table
    paper = train(shards, "paper", backbone=backbone, epochs=1, preset="paper")
    assert settings(paper).items() >= {"top_k": 4, "relative_bias_start": 0, "batch_size": 48}.items()


@pytest.mark.parametrize(("given", "top_k"), [({}, 1), ({"preset": "paper"}, 4)])
def test_a_datasets_own_preset_gives_way_to_the_users(given, top_k):
    plan = make_plan(ITA, None, "demo", load_benchmark("demo"), 4, given, {})
    assert (plan.settings["top_k"], plan.settings["epochs"], plan.changes) == (top_k, 2, {})


def test_a_run_that_began_with_the_papers_settings_continues_with_them(shards, backbone, monkeypatch):
    whole = train(shards, "whole", backbone=backbone, epochs=2, preset="paper")
    save = Trainer._save

    def stopping(self, publish=False):
        save(self, publish)
        if publish and len(self.state.history) == 2:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Trainer, "_save", stopping)
        train(shards, "run", backbone=backbone, epochs=2, preset="paper")
    run = train(shards, "run", backbone=backbone, epochs=2)
    assert (run / "last.safetensors").read_bytes() == (whole / "last.safetensors").read_bytes()


def test_the_best_adapter_never_validated_below_its_start(shards, backbone, monkeypatch, capsys):
    score, sums = ITA.score, iter([300, 300, 290, 295])
    monkeypatch.setattr(ITA, "score", lambda self, cache: score(self, cache) | {"SumR": next(sums)})
    assert command(f"prvr-train --shards {shards} --epochs 2 --backbone", backbone) == 0
    assert "No epoch did as well as the untrained start" in " ".join(capsys.readouterr().out.split())
    best, last = load_adapter("runs/custom"), load_adapter("runs/custom/last.safetensors")
    moved = [any(tensor.any() for name, tensor in each.tensors.items() if "lora_B" in name) for each in (best, last)]
    assert (best.epoch, moved) == (0, [False, True])
