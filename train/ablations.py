"""Run one of the paper's ablations: a run and a cache a cell, then a comparison."""

import re
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..cache.build import build_cache
from ..common.console import say
from ..common.errors import UserError
from ..common.formats import Json, digest
from ..eval.comparison import compare
from ..model.run_folder import RUNS
from .config import write_assignment
from .data import from_shards
from .job import plan_for, train


@dataclass(frozen=True)
class Cell:
    label: str
    folder: Path
    settings: Json


def ablation_cells(name: str, shards: str | Path, out: str | Path | None, settings: Json) -> list[Cell]:
    """A cell's folder is named by its settings, so ablations share the runs that they have in common."""
    dataset, cells, settings = from_shards([shards]), [], {"preset": "paper"} | settings
    recipe = plan_for(dataset, settings).recipe
    if name not in recipe.ablations:
        way = f"Choose from: {', '.join(recipe.ablations)}" if recipe.ablations else "Change a setting with --set"
        raise UserError(f"{recipe.name} has no ablation '{name}'. {way}.")
    for label, varied in recipe.ablations[name].items():
        plan = plan_for(dataset, settings | varied).plan
        words = [f"{key}-{value}" for key, value in plan.changes.items() if key in varied] or ["default"]
        slug = re.sub(r"[^\w.]+", "-", "-".join(words)).strip("-").lower()
        folder = f"{slug}-seed{plan.training.seed}-{digest(plan.changes)[:6]}"
        cells.append(Cell(label, Path(out or RUNS / f"{dataset.name}-ablations", folder), settings | varied))
    return cells


def ablation_commands(name: str, shards: str | Path, out: str | Path | None, settings: Json, **flags: Any) -> list[str]:
    """A command a cell, for a job array. Once they have run, `ablate` only caches and compares."""
    lines = []
    for cell in ablation_cells(name, shards, out, settings):
        options = [("--shards", shards), ("--out", cell.folder), *((f"--{k}", v) for k, v in flags.items() if v)]
        options += [("--set", write_assignment(key, value)) for key, value in cell.settings.items()]
        lines.append(shlex.join(["prvr-train", *(str(word) for option in options for word in option)]))
    return lines


def ablate(
    name: str,
    shards: str | Path,
    out: str | Path | None = None,
    *,
    device: str | None = None,
    precision: str | None = None,
    **settings: Any,
) -> Json:
    """Train what is left of an ablation, and return what `compare` makes of its cells."""
    cells, caches = ablation_cells(name, shards, out, settings), {}
    for number, cell in enumerate(cells, 1):
        say(f"Cell {number} of {len(cells)}: {cell.label}")
        run = train(shards, cell.folder, device=device, precision=precision, **cell.settings)
        caches[cell.label] = [build_cache(run / "val.h5", run=run, overwrite=True, device=device, precision=precision)]
    return compare(caches, device=device)
