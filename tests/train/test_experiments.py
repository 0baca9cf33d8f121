import argparse
import json
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
import torch
from support import ROOT, SHARED, command
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.utils.flop_counter import FlopCounterMode

from prvr import UserError
from prvr.cache import build_cache
from prvr.model import ModelSpec, VideoCLIP, load_adapter, pick_runtime
from prvr.model.flops import clip_gflops
from prvr.model.run_folder import read_metrics
from prvr.prep import Dataset, prepare
from prvr.train import train
from prvr.train.ablations import ablation_cells
from prvr.train.recipes.ita import ITA, as_the_authors_draw


def test_options_win_over_the_file_and_the_file_over_its_preset(shards, backbone):
    Path("my.toml").write_text('preset = "authors"\nepochs = 5\ndrop-last = false\ngroups = [2, 1, 4]\nlora_rank = 4')
    options = "--config my.toml --epochs 1 --set lora_rank=2 --set grouping=sliding --out run"
    assert command(f"prvr-train {options} --backbone {backbone} --shards", shards) == 0
    run = json.loads(Path("run/run.json").read_text())
    assert (run["settings"]["epochs"], run["settings"]["drop_last"]) == (1, False)
    assert run["spec"].items() >= {"lora_rank": 2, "grouping": "sliding", "global_attention_start": "random"}.items()
    assert {name.split(".")[2] for name in load_adapter("run").tensors if "relative_bias" in name} == {"0", "2"}


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--set rank=2", "Choose from: preset, backbone"),
        ("--set grouping=round", "'fixed', 'overlapping' or 'sliding'"),
        ("--set groups=[2,2,2,2]", "only 3 blocks"),
        ("--set top_k", "NAME=VALUE"),
        ("--preset big", "paper, authors, small"),
        ("--ablate depth", "components, topk"),
    ],
)
def test_bad_settings_list_the_choices(shards, backbone, option, message):
    assert message in command(f"prvr-train {option} --backbone {backbone} --shards", shards)


def test_an_ablation_runs_as_a_job_array_and_ends_with_its_table(shards, backbone, capsys):
    line = f"prvr-train --ablate components --epochs 1 --backbone {backbone} --shards {shards}"
    assert command(f"{line} --print-commands") == 0
    cells = capsys.readouterr().out.splitlines()
    assert len(cells) == 5 and command("prvr-train", *shlex.split(cells[1])[1:]) == 0
    capsys.readouterr()
    assert command(f"{line} ") == 0
    shown = capsys.readouterr()
    assert shown.err.count("Nothing left to do") == 1 and "Gain" in shown.out
    assert len(list(Path("runs/custom-ablations").glob("*/val.h5"))) == 5


def test_ablations_share_their_default_cell_and_no_other(shards, backbone):
    cells = [cell for name in ITA.ablations for cell in ablation_cells(name, shards, None, {"backbone": backbone})]
    assert len({cell.folder for cell in cells}) == len(cells) - 5  # four defaults again, and k = 1 twice


def test_the_authors_never_see_the_end_of_a_video(raw):
    split = Dataset(prepare("custom", **raw | {"frames": 8})).split("train")
    times = (np.arange(24) + 0.5) / 6  # of a 4 s video, whose 12 frames at 3 fps make 8 segments of one
    assert max(times[as_the_authors_draw(split, 0, epoch)(0, list(times))].max() for epoch in range(9)) < 2.5


def test_the_documented_loss_goes_through_to_a_comparison(shards, backbone, monkeypatch, capsys):
    from prvr.train import plan

    monkeypatch.setattr(plan, "resolve_backbone", lambda name: backbone)
    Path("shards").mkdir(), Path("shards/demo").symlink_to(shards)
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/training.md").read_text(), re.DOTALL)
    (code,) = [block for block in blocks if "moment_loss" in block]
    exec(code, {})
    assert "moment_loss" in capsys.readouterr().out
    assert read_metrics(Path("runs/mine"))[2]["loss"] > read_metrics(Path("runs/paper"))[2]["loss"]
    with pytest.raises(UserError, match="loss: moment_loss"):
        train("shards/demo", "runs/mine")


def test_tensorboard_has_the_curves(run):
    events = EventAccumulator(str(run / "tensorboard")).Reload()
    assert [each.step for each in events.Scalars("train/loss")] == [1, 2, 3, 4, 5, 6]
    assert [each.value for each in events.Scalars("val/SumR")] == pytest.approx(
        [x["SumR"] for x in read_metrics(run)[1:]]
    )


@pytest.mark.parametrize("grouping", ["fixed", "sliding"])
def test_the_flops_are_those_that_torch_counts(backbone, grouping):
    model = VideoCLIP(ModelSpec(backbone, 8, grouping=grouping, global_attention=False)).place(
        pick_runtime("cpu", "bf16")
    )
    with FlopCounterMode(display=False) as counter, torch.no_grad():
        model.encode_frames(np.zeros((1, 8, 224, 224, 3), np.uint8))
    assert clip_gflops(model) == pytest.approx(counter.get_total_flops() / 1e9, rel=0.01)


@pytest.mark.weights
def test_the_papers_flops():
    counts = [clip_gflops(VideoCLIP(ModelSpec(frames=32, grouping=kind)), True) for kind in ("fixed", "sliding")]
    assert counts == pytest.approx([283.7, 313.6], abs=0.2)


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("sprung"),)


@pytest.mark.shared
@pytest.mark.weights
def test_the_authors_files_load_without_running_their_code(raw):
    from safetensors.torch import load_file

    bare = SHARED / "ita-parity/adapter.safetensors"
    tensors = {f"module.{name}": x for name, x in load_file(bare).items()} | {"module.clip.logit_scale": torch.ones(())}
    extras = {"args": argparse.Namespace(lr=1), "best": np.float64(3)}
    torch.save({"epoch": 3, "state_dict": tensors, **extras}, "ckpt.best.pth.tar")
    torch.save({"state_dict": tensors, "trap": Trap()}, "trap.pth.tar")
    with pytest.raises(UserError, match="without running code"):
        load_adapter("trap.pth.tar")
    adapter = load_adapter("ckpt.best.pth.tar")
    assert not Path("sprung").exists() and adapter.fingerprint() == load_adapter(bare).fingerprint()
    assert (adapter.spec.frames, adapter.spec.groups, adapter.spec.lora_rank) == (8, (2, 4), 8)
    with pytest.raises(UserError, match="--shards"):
        build_cache(run=bare)
    cache = build_cache(run="ckpt.best.pth.tar", shards=prepare("custom", **raw | {"frames": 8}, splits=["val"]))
    assert cache.clips.embeddings.shape == (5, 8, 512)
