"""A finished run beside plain CLIP, which on small data can be the better model."""

from dataclasses import replace
from pathlib import Path

from ..eval.tables import Table, events_table, retrieval_table, situations_table
from ..model.run import read_run
from ..prep.dataset import coverage
from .state import read_metrics

TABLES = {"ita": retrieval_table, "srl-clip": events_table, "situations": situations_table}


def summary_table(folder: Path) -> Table:
    run, lines = read_run(folder) or {}, read_metrics(folder)
    trained = next(line for line in lines if line.get("best"))
    rows = {line.get("model", "untrained"): line for line in lines if not line.get("epoch")}
    table = TABLES[run["recipe"]](rows | {f"epoch {trained['epoch']} of {lines[-1]['epoch']}": trained}, str(folder))
    data = run["validation"]
    notes = [*table.notes, f"Scored on {data['dataset']} ({data['protocol']}), {coverage(data)}."]
    if len(lines) - len(rows) > 1 and run["recipe"] != "srl-clip":
        notes.append("The epoch was picked on that split, so other videos will score a little lower.")
    if "plain CLIP" in rows and (gain := trained["SumR"] - rows["plain CLIP"]["SumR"]) > 0:
        luck = " prvr-eval compare tells whether that is more than luck." * (run["recipe"] == "ita")
        notes.append(f"The trained model is ahead by {gain:.1f} SumR.{luck}")
    elif "plain CLIP" in rows:
        notes.append("Training did not beat plain CLIP on this data. To use plain CLIP, pass --shards without --run.")
    return replace(table, notes=notes)
