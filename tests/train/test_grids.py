"""From one file to a paper's table and figure."""

import os
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import ROOT, command, lacking, write_raw

from prvr import UserError
from prvr.cache import build_cache
from prvr.eval import compare, figure, latex_table, report, retrieval
from prvr.model import load_adapter
from prvr.model.run_folder import read_metrics
from prvr.prep import prepare
from prvr.train import experiment, train

GRID = """
datasets = {datasets}
seeds = [0, 1]

[settings]
backbone = "{backbone}"
epochs = 1

[methods."[plain] & 100%"]
plain = true

[methods.ITA]
lr = 1e-2

[methods.Mine]
recipe = "{root}/examples/neighbours.py:Neighbours"
features = true
vary.sharpness = [1, 100]
"""


@pytest.fixture
def other_shards():
    raw = write_raw(Path("raw"), train=3, val=4)
    for video in raw["videos"].iterdir():  # other files, as one that was trained on is refused
        video.write_bytes(video.read_bytes() + b"\0\0\0\x08free")
    return prepare("custom", name="other_set", **raw)


def test_a_grid_runs_in_parts_and_ends_with_a_table_that_compiles(shards, other_shards, backbone, capsys):
    Path("paper.toml").write_text(GRID.format(datasets=[str(shards), str(other_shards)], backbone=backbone, root=ROOT))
    assert command("prvr-train --experiment paper.toml --print-commands") == 0
    shown = capsys.readouterr()
    cells, first = shown.out.splitlines(), [line for line in shown.err.splitlines() if line.startswith("prvr-cache")]
    assert (len(cells), len(first)) == (2 * 3 * 2, 4)
    for line in [*first, cells[0], cells[-1]]:
        assert command(*shlex.split(line)) == 0
    capsys.readouterr()
    result = experiment("paper.toml")
    assert capsys.readouterr().err.count("Nothing left to do") == 2
    assert [row["label"] for row in result["rows"]] == [
        "[plain] & 100%",
        "ITA",
        "Mine sharpness=1",
        "Mine sharpness=100",
    ]
    seeds = [retrieval(f"runs/paper/other_set/ita-seed{seed}/val.h5")["R@1"] for seed in (0, 1)]
    cell = result["rows"][1]["by_dataset"][1]
    assert (cell["mean"]["R@1"], cell["sd"]["R@1"]) == pytest.approx((np.mean(seeds), np.std(seeds, ddof=1)))
    assert [row["label"] for row in compare(sorted(Path().glob("runs/paper/*/ita-*/val.h5")))["rows"]] == ["ITA"]

    if not shutil.which("pdflatex"):
        lacking("pdflatex is not installed")
    document = r"\documentclass{article}\usepackage{booktabs}\begin{document}\input{runs/paper/table}\end{document}"
    Path("main.tex").write_text(document)
    subprocess.run(
        ["pdflatex", "-halt-on-error", "main.tex"], check=True, capture_output=True, stdin=subprocess.DEVNULL
    )


def test_the_table_has_each_metric_for_each_dataset_with_the_best_in_bold():
    def row(label, *cells):
        by_dataset = [{"mean": {"R@1": mean}, "sd": sd and {"R@1": sd}} for mean, sd in cells]
        gains = {"differences": {"R@1": 1}, "difference_intervals": {"R@1": [0, 2]}, "R@1_by_dataset": [0, 0], "R@1": 0}
        return {
            "label": label,
            "by_dataset": by_dataset,
            "intervals": {"R@1": 0},
            "seeds": 2,
            "seed_sd": 1,
            "notes": [],
        } | gains

    datasets = [{"dataset": name, "protocol": "p", "coverage": "c"} for name in ("a_1", "b")]
    rows = [row("Z", (10.04, None), (7, None)), row("A", (9.5, 0.25), (8.01, 1.5))]
    table = latex_table({"rows": rows, "datasets": datasets, "trivial": []}).splitlines()
    assert table[2] == r" & \multicolumn{1}{c}{a\_1} & \multicolumn{1}{c}{b} \\"
    assert table[6:8] == [
        r"Z & \textbf{10.0} & 7.0 \\",
        r"A & 9.5{\scriptsize$\pm$0.2} & \textbf{8.0}{\scriptsize$\pm$1.5} \\",
    ]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("[methods.A]\n[methods.B]\nrank = 2", "g.toml, B: ita has no setting 'rank'"),
        ("epochs = 2\n[methods.A]", "under [settings]"),
        ("seeds = 3\n[methods.A]", "seeds cannot be 3"),
        ("[methods.A]\nvary.top_k = 3", "cannot be 3"),
        ("[methods.A]\n[methods.a]", "two cells"),
        ("[methods.A]\nplain = true\nlr = 1", "no use for 'lr'"),
        ("", "has no methods"),
    ],
)
def test_a_slip_in_the_file_is_found_before_any_training(shards, backbone, lines, message):
    Path("g.toml").write_text(lines)
    assert message in command(f"prvr-train --experiment g.toml --backbone {backbone} --shards", shards)
    assert not Path("runs").exists()


def test_a_run_is_scored_on_another_dataset_and_is_the_start_of_one(run, other_shards):
    elsewhere = build_cache(run=run, shards=other_shards)
    assert compare([elsewhere])["rows"][0]["label"] == "ita trained on custom"
    onwards = train(other_shards, name="onwards", init=run, epochs=1, lr=1e-9)
    assert onwards == Path("runs/onwards") and read_metrics(onwards)[1]["MnR"] == retrieval(elsewhere)["MnR"]
    first, second = load_adapter(run), load_adapter(onwards)
    assert first.spec == second.spec and set(first.videos) < set(second.videos)
    assert all(np.allclose(tensor, second.tensors[name], atol=1e-6) for name, tensor in first.tensors.items())
    with pytest.raises(UserError, match="does not fit this one"):
        train(other_shards, "narrow", init=run, lora_rank=2)


def test_a_figure_has_a_strip_a_moment_and_a_curve_for_each_model(run, shards, backbone):
    caches = [build_cache("plain.h5", shards=shards, backbone=backbone), build_cache(run=run)]
    assert command("prvr-eval figure Plain=plain.h5 feats.h5 --out a.png --query", "wave 11 part 2") == 0
    assert command("prvr-eval figure --query v11#2") == 0 and b"/Type3" not in Path("figure.pdf").read_bytes()
    assert Image.open("a.png").width == 2100 and "3 queries with 'wave 11'" in command(
        "prvr-eval figure --query", "wave 11"
    )
    strip, curves, _ = figure(caches, "v11#2").axes
    assert len(strip.images) == 1 and [(patch.get_x(), patch.get_width()) for patch in curves.patches] == [(2, 2)]
    for line, cache in zip(curves.get_lines(), caches, strict=True):
        row = list(cache.queries.table["id"]).index("v11#2")
        assert line.get_ydata().argmax() == (cache.clips.embeddings[1] @ cache.queries.embeddings[row]).argmax()


def test_a_notebook_shows_tables_and_one_line_for_a_cache(run):
    cache = build_cache(run=run)
    assert repr(cache).startswith("<Cache feats.h5: custom val, 11 queries, 5 videos") and "\n" not in repr(cache)
    assert f"<td>{retrieval(cache)['SumR']:.1f}</td>" in retrieval(cache)._repr_html_()
    assert "&lt;b&gt;" in compare({"<b>": [cache]})._repr_html_()


def test_the_report_has_the_plain_model_and_the_video_that_won(run, shards, backbone):
    cache = build_cache(run=run)
    page, plain = report(cache).read_text(), retrieval(build_cache("plain.h5", shards=shards, backbone=backbone))
    assert f"<td>MnR</td><td>{retrieval(cache)['MnR']:.1f}</td><td>{plain['MnR']:.1f}</td>" in page
    assert all(words in page for words in ("<dd>custom, 10 videos, seed 0</dd>", "<dd>ita, with", "The video that won"))


def test_curves_go_to_weights_and_biases_offline(shards, backbone, monkeypatch):
    import wandb

    for name, value in {"MODE": "offline", "ERROR_REPORTING": "false", "SILENT": "true"}.items():
        monkeypatch.setitem(os.environ, f"WANDB_{name}", value)
    for name in ("CACHE", "CONFIG", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(Path(name).resolve()))
    assert command(f"prvr-train --shards {shards} --backbone {backbone} --epochs 1 --wandb papers") == 0
    wandb.teardown()
    (log,) = Path("runs/custom/wandb").glob("offline-run-*/*.wandb")
    assert all(words in log.read_bytes() for words in (b"papers", b"train/loss", b"val/SumR", b"lora_rank"))
