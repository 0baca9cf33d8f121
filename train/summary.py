"""A finished run beside plain CLIP, which on small data can be the better model."""

from dataclasses import replace
from pathlib import Path

from ..eval.tables import Table, retrieval_table
from ..model.run import load_adapter, read_run
from ..prep.dataset import coverage
from .state import read_metrics


def summary_table(folder: Path) -> Table:
    plain, *epochs = read_metrics(folder)
    data, best = (read_run(folder) or {})["validation"], load_adapter(folder)
    trained = epochs[best.epoch or 0]
    rows = {"plain CLIP": plain, "untrained": epochs[0], f"epoch {best.epoch} of {best.origin['epochs']}": trained}
    table = retrieval_table(rows, str(folder))
    gain = trained["SumR"] - plain["SumR"]
    verdict = (
        f"The trained model is ahead by {gain:.1f} SumR. prvr-eval compare tells whether that is more than luck."
        if gain > 0
        else f"Plain CLIP is ahead by {abs(gain):.1f} SumR on this data. To use it, pass --shards without --run."
    )
    scored = f"Scored on {data['dataset']} ({data['protocol']}), {coverage(data)}."
    return replace(table, notes=[*table.notes, scored, verdict])
