"""`ablate`: one of the experiment files that come with a recipe, on one dataset."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..common.errors import UserError
from ..common.formats import Json, digest
from ..dataset.folder import Dataset
from ..eval.tables import Result
from ..model.run_folder import RUNS
from .data import Place, from_shards
from .experiments import experiment_cells, plan_of, run_cells
from .grid import Cell
from .job import plan_for


def ablation_cells(name: str, shards: Place, out: Place | None, settings: Json) -> list[Cell]:
    """A cell's folder is named by its settings, so ablations share the runs that they have in common."""
    recipe = plan_for(from_shards([shards]), settings).recipe
    if name not in recipe.ablations:
        way = f"Choose from: {', '.join(recipe.ablations)}" if recipe.ablations else "Write a file for --experiment"
        raise UserError(f"{recipe.name} has no ablation '{name}'. {way}.")
    home = Path(out or RUNS / f"{Dataset(shards).name}-ablations")

    def named_by_settings(cell: Cell) -> Cell:
        plan = plan_of(cell).plan
        words = [f"{key}-{value}" for key, value in plan.changes.items() if key in cell.own] or ["default"]
        slug = re.sub(r"[^\w.]+", "-", "-".join(words)).strip("-").lower()
        return replace(cell, folder=home / f"{slug}-seed{plan.training.seed}-{digest(plan.changes)[:6]}")

    return list(map(named_by_settings, experiment_cells(recipe.ablations[name], home, [shards], settings)))


def ablate(
    name: str,
    shards: Place,
    out: Place | None = None,
    *,
    device: str | None = None,
    precision: str | None = None,
    wandb: str | None = None,
    **settings: Any,
) -> Result:
    """Train what is left of an ablation, and return what `compare` makes of its cells."""
    return run_cells(ablation_cells(name, shards, out, settings), device=device, precision=precision, wandb=wandb)
