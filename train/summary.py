"""A finished run beside its baseline, which on small data can be the better model."""

from dataclasses import replace
from pathlib import Path

from ..dataset.folder import coverage
from ..eval.tables import Table
from ..model.run_folder import read_metrics, read_run
from .catalogue import recipe_of_run
from .recipe import CACHED_FEATURES, Recipe


def summary_table(folder: Path) -> Table:
    run, lines = read_run(folder) or {}, read_metrics(folder)
    best, recipe = next(line for line in lines if line.get("best")), recipe_of_run(run["recipe"])
    rows = {line.get("model", "untrained"): line for line in lines if not line.get("epoch")}
    trained = best if best["epoch"] else max(lines[len(rows) :], key=lambda line: line[recipe.criterion])
    table = recipe.table(rows | {f"epoch {trained['epoch']} of {lines[-1]['epoch']}": trained}, str(folder))
    data = run["validation"]
    notes = [
        *table.notes,
        f"Scored on {data['dataset']} ({data['protocol']}), {coverage(data)}.",
        *run.get("notes", []),
    ]
    if trained is not best:
        notes.append("No epoch did as well as the untrained start, so that is the run's best adapter.")
    if len(lines) - len(rows) > 1 and not recipe.keeps_last:
        notes.append("The epoch was picked on that split, so other videos will score a little lower.")
    baseline = lines[0].get("model")
    if baseline and (gain := trained[recipe.criterion] - lines[0][recipe.criterion]) > 0:
        luck = " prvr-eval compare tells whether that is more than luck." * (recipe.table is Recipe.table)
        notes.append(f"The trained model is ahead by {gain:.1f} {recipe.criterion}.{luck}")
    elif baseline:
        source = "their --cache" if baseline == CACHED_FEATURES else "--shards"
        notes.append(f"Training did not beat {baseline} on this data. For that baseline, pass {source} without --run.")
    return replace(table, notes=notes)
