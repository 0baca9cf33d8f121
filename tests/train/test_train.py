import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from support import command, contents, start_beaten

from prvr import UserError
from prvr.model import load_adapter, pick_runtime
from prvr.model.run_folder import read_metrics
from prvr.prep import Dataset, prepare
from prvr.train import Setup, loop, train
from prvr.train.data import from_shards
from prvr.train.job import plan_for
from prvr.train.plan import Training
from prvr.train.recipes.ita import ITA
from prvr.train.state import State
from prvr.train.summary import summary_table
from prvr.train.world import World


@pytest.fixture
def quick(backbone):
    return {"backbone": backbone, "epochs": 2, "batch_size": 4, "lr": 1e-2}


def without_times(folder):
    return [line | {"seconds": None} for line in read_metrics(Path(folder))]


def test_the_schedule():
    rates = [loop.rate_factor(step, 100, 0.1) for step in range(100)]
    assert rates[:10] == pytest.approx(np.arange(1, 11) / 10)
    assert rates[55] == pytest.approx(0.5) and 0 < rates[-1] < 1e-3


def test_two_steps_move_every_adapter_tensor_and_no_other(shards, backbone):
    dataset = Dataset(shards)
    plan = plan_for(
        from_shards([dataset.folder]), {"backbone": backbone, "epochs": 1, "batch_size": 5, "weight_decay": 0}
    ).plan
    recipe = ITA(Setup(plan, [dataset.split("train")], dataset.split("val"), pick_runtime(), World()))
    before = {name: tensor.clone() for name, tensor in recipe.model.named_parameters()}
    trainer = loop.Trainer(recipe, plan.training, Path(), State())
    for loss in recipe.losses(1, 0):
        trainer.step(loss)
    assert trainer.state.step == 2
    for name, tensor in recipe.model.named_parameters():
        added = any(part in name for part in ("lora_", "frame_embedding", "relative_bias", "global_attention"))
        assert torch.equal(tensor, before[name]) != added, name
    undecayed = set(loop.make_optimizer(trainer.trained, Training()).param_groups[1]["params"])
    assert {name.rpartition(".")[2] for name, p in trainer.trained.items() if p in undecayed} == {
        "relative_bias",
        "in_proj_bias",
        "bias",
    }


def test_it_learns_and_keeps_the_best_and_the_last(shards, quick):
    with start_beaten():
        folder = train(shards, **quick | {"epochs": 12, "batch_size": 48})
    plain, *epochs = read_metrics(folder)
    assert folder == Path("runs/custom") and plain["model"] == f"plain {Path(quick['backbone']).name}"
    assert epochs[-1]["loss"] < 0.8 * epochs[1]["loss"]
    assert load_adapter(folder).epoch == max(epochs[1:], key=lambda line: line["SumR"])["epoch"]
    assert load_adapter(folder / "last.safetensors").epoch == 12
    assert [row[0] for row in summary_table(folder).rows[:2]] == [plain["model"], "untrained"]


@pytest.mark.parametrize("step", [0, 2, 3, 5])
def test_an_interrupted_run_ends_like_an_unbroken_one(shards, quick, run, monkeypatch, step):
    original = loop.Trainer.step

    def interrupt(trainer, loss):
        if trainer.state.step == step:
            raise KeyboardInterrupt
        original(trainer, loss)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop, "SAVE_EVERY_SECONDS", 0)
        patch.setattr(loop.Trainer, "step", interrupt)
        train(shards, "run", **quick, device="cpu")
    assert State.load(Path("run")).step == step
    train(shards, "run", **quick, device="cpu")
    train(shards, "unbroken", **quick, device="cpu")
    assert without_times("run") == without_times("unbroken")
    assert all(contents("run")[name] == contents("unbroken")[name] for name in ("best.safetensors", "last.safetensors"))


def test_a_rerun_changes_nothing_and_other_settings_are_named(shards, raw, quick, run, capsys):
    before = contents(shutil.copytree(run, "run"))
    train(shards, "run", **quick)
    assert "Nothing left to do" in capsys.readouterr().err
    with pytest.raises(UserError, match=r"lr: 0.01 there, 0.5 now"):
        train(shards, "run", **quick | {"lr": 0.5})
    with pytest.raises(UserError, match="train frames: changed"):
        train(prepare("custom", **raw, jitter=1), "run", **quick)
    assert contents("run") == before


def test_a_loss_that_is_not_finite_stops_it_and_keeps_the_last_good_adapter(shards, quick, monkeypatch):
    losses = ITA.losses
    monkeypatch.setattr(ITA, "losses", lambda self, epoch, skip: (x / (2 - epoch) for x in losses(self, epoch, skip)))
    with pytest.raises(UserError, match="stopped being finite"):
        train(shards, "run", **quick)
    adapter = load_adapter("run/last.safetensors")
    assert adapter.epoch == 1 and all(np.isfinite(tensor).all() for tensor in adapter.tensors.values())


def test_fp16_trains_with_loss_scaling(shards, quick):
    train(shards, "run", **quick, precision="fp16")
    assert State.load(Path("run")).scaler["scale"] > 1 and np.isfinite(read_metrics(Path("run"))[-1]["loss"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--epochs 0", "epochs cannot be 0"),
        ("--lr nan", "lr cannot be nan"),
        ("--batch-size 1", "batch_size cannot be 1"),
        ("--device tpu", "Choose from: cpu"),
        ("--backbone CLAP-HTSAT-base", "does not match pictures with text"),
    ],
)
def test_bad_options_get_one_line(shards, options, message):
    assert message in command(f"prvr-train {options} --shards", shards)
    assert not Path("runs/custom").exists()
