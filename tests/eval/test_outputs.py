import csv
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import command, random_cache, result_of, slow_ranks, slow_scores, write_raw

from prvr import UserError
from prvr.cache import build_cache
from prvr.cache.about import SplitAbout
from prvr.cache.file import write_cache
from prvr.eval import compare, export_ranking, latex_table, report, retrieval
from prvr.eval.tables import comparison_table
from prvr.model import Scoring
from prvr.prep import prepare

ANALYSES = ["retrieval", "grounding", "moments", "frames", "transitions", "sweep", "breakdown", "ranking", "report"]


@pytest.mark.parametrize("analysis", ANALYSES)
def test_every_analysis_names_its_model_and_data(run, capsys, analysis):
    result = result_of(f"prvr-eval {analysis} --rerank bank --run {run}", capsys)
    assert command(f"prvr-eval {analysis}") == 0
    shown = capsys.readouterr().out
    assert all(text in shown for text in (result["model"], "custom val", "5 of 5 videos"))


OPTIONS = {
    "--top-k 2 --temperature 0.5": Scoring(2, 0.5),
    "--best-frame": Scoring(1),
    "--threshold -0.3 --temperature 1": Scoring(temperature=1, threshold=-0.3),
    "--pooling mean": Scoring(pooling="mean"),
    "--pooling windows": Scoring(pooling="windows"),
    "--rerank bank": Scoring(),
}


@pytest.mark.parametrize("options", OPTIONS)
def test_each_scoring_option_has_its_effect_on_each_analysis(options, capsys):
    cache = random_cache(3, videos=30, queries=90)
    write_cache(Path("feats.h5"), cache, [cache.clips], len(cache.clips.video))
    scores = slow_scores(cache, OPTIONS[options], cache.bank.astype(np.float16) if "bank" in options else None)
    ranks = slow_ranks(cache, scores)
    assert ranks != slow_ranks(cache, slow_scores(cache))
    assert result_of(f"prvr-eval retrieval {options}", capsys)["MnR"] == pytest.approx(np.mean(ranks))
    groups = result_of(f"prvr-eval breakdown {options}", capsys)["share"].values()
    assert sum(group["MnR"] * group["queries"] for group in groups) == pytest.approx(sum(ranks))
    assert result_of(f"prvr-eval compare feats.h5 {options}", capsys)["rows"][0]["R@10"] == pytest.approx(
        100 * np.mean(np.array(ranks) <= 10)
    )
    assert command(f"prvr-eval ranking {options}") == command(f"prvr-eval report {options}") == 0
    assert list(pd.read_csv("ranking.csv").query("relevant == 1")["rank"]) == ranks
    assert f"<td>{np.mean(ranks):.1f}</td>" in Path("report.html").read_text()
    assert (
        result_of(f"prvr-eval moments {options}", capsys)["corpus"] != result_of("prvr-eval moments", capsys)["corpus"]
    )
    frames = [result_of(f"prvr-eval grounding {each}", capsys) for each in (options, "")]
    assert (
        (frames[0]["score"] != frames[1]["score"])
        == (frames[0]["corpus"] != frames[1]["corpus"])
        == ("bank" in options)
    )


def test_the_bank_never_holds_the_queries_that_are_scored(run):
    assert len(build_cache(run=run).bank) == 19
    assert "no bank" in command("prvr-eval retrieval --cache train.h5 --split train --rerank bank --run", run)


def model(noise, seed, dataset=0, **changes):
    """A cache whose queries lie at a distance from a frame of their video."""
    cache = random_cache(dataset, videos=40, queries=200)
    blur = noise * np.random.default_rng(seed).normal(size=(200, 8))
    cache.queries.embeddings[:] = cache.clips.embeddings[cache.queries.video, 0] + blur
    origin = {"recipe": "ita", "dataset": f"d{dataset}", "seed": seed, "changes": changes}
    about = SplitAbout(dataset=f"d{dataset}")
    return replace(cache, adapter=replace(cache.adapter, origin=origin), about=about)


def test_compare_averages_over_seeds_and_then_datasets():
    weak = [model(0.5, 0), model(0.5, 1), model(0.5, 2), model(0.8, 0, 1), model(0.8, 1, 1)]
    strong = [model(0.1, 0, top_k=1), model(0.1, 0, 1, top_k=1)]
    result = compare([*weak, *strong])
    first, second = result["rows"]
    scores = [retrieval(cache)["SumR"] for cache in weak]
    assert (first["label"], second["label"], first["seeds"]) == ("ita", "ita top_k=1", 2)
    assert first["SumR"] == pytest.approx((np.mean(scores[:3]) + np.mean(scores[3:])) / 2)
    low, high = second["difference_intervals"]["SumR"]
    assert 0 < low < second["differences"]["SumR"] == pytest.approx(second["SumR"] - first["SumR"]) and high > low
    table = comparison_table(result)
    assert r"| ita top\_k=1 |" in table.markdown() and r"ita top\_k=1 & " in latex_table(result)


def test_differences_are_paired():
    first, same = compare([model(0.5, 0), model(0.5, 0, lr=1)])["rows"]
    assert same["difference_intervals"]["SumR"] == pytest.approx([0, 0]) and np.ptp(first["intervals"]["SumR"]) > 10


def test_compare_refuses_other_galleries():
    with pytest.raises(UserError, match="same videos and queries"):
        compare([model(0.5, 0), model(0.5, 0, 1, lr=1)])


def test_compare_from_the_command_line(run, shards, backbone, capsys):
    build_cache("plain.h5", shards=shards, backbone=backbone), build_cache("a.h5", run=run)
    assert command("prvr-eval compare plain.h5 mine=a.h5 --format markdown") == 0
    assert "| mine |" in capsys.readouterr().out


def test_exported_rankings_give_the_metrics_and_stay_text():
    cache = random_cache(0, videos=12)
    cache.videos.loc[0, "id"], cache.queries.table.loc[0, "text"] = "my clip", "=1+1"
    cache.clips.embeddings[1:4] = cache.clips.embeddings[0]
    export_ranking(cache, "a.csv"), export_ranking(cache, "a.trec")
    rows = list(csv.DictReader(Path("a.csv").read_text("utf-8-sig").splitlines()))
    assert rows[0]["query"] == "'=1+1"
    assert np.mean([int(row["rank"]) for row in rows if row["relevant"] == "1"]) == retrieval(cache)["MnR"]
    judged = {(line.split()[0], line.split()[2]) for line in Path("a.qrels").read_text().splitlines()}
    ranked = [line.split() for line in Path("a.trec").read_text().splitlines()]
    assert np.mean([int(rank) for q, _, v, rank, _, _ in ranked if (q, v) in judged]) == retrieval(cache)["MnR"]


@pytest.mark.parametrize("line", ["ranking --out x.csv", "report --out x.html", "frames --plot x.png"])
def test_a_result_replaces_an_earlier_one_but_no_other_file(run, line):
    assert command(f"prvr-eval {line} --run", run) == command(f"prvr-eval {line}") == 0
    Path(line.split()[-1]).write_text("mine")
    assert "did not make it" in command(f"prvr-eval {line}")
    assert Path(line.split()[-1]).read_text() == "mine"


def test_the_report_shows_text_as_text_and_pictures_while_there_are_shards(backbone):
    raw = write_raw(Path("raw"), train=0, val=3)
    raw["annotations"].write_text(raw["annotations"].read_text().replace("wave", "<script>$a^$"))
    cache = build_cache(shards=prepare("custom", **raw), backbone=backbone)
    page = report(cache).read_text()
    assert "<script" not in page and "&lt;script&gt;" in page and page.count("data:image/jpeg") >= 3 * 4
    shutil.rmtree("shards")
    assert "data:image/jpeg" not in report(cache).read_text()
