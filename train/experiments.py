"""`experiment`: run what is left of a grid, a run and a cache a cell, and compare them."""

import shlex
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..cache.build import build_cache
from ..common.backbones import resolve_backbone, short_name
from ..common.console import say
from ..common.errors import UserError
from ..common.files import write_result
from ..common.formats import Json
from ..eval.comparison import compare
from ..eval.pages.latex import latex_table
from ..eval.tables import Result
from ..model.run_folder import RUNS
from ..model.spec import DEFAULT_BACKBONE
from .catalogue import needs_caches
from .config import write_assignment
from .data import Place, from_caches, from_shards
from .grid import Cell, Features, cells_of, read_grid, slug
from .job import Planned, plan_for, train

TABLE, SIGNATURE = "table.tex", "% Written by prvr-train, and replaced each time that it runs."


def experiment(
    file: Place,
    out: Place | None = None,
    shards: Sequence[Place] = (),
    *,
    device: str | None = None,
    precision: str | None = None,
    wandb: str | None = None,
    **settings: Any,
) -> Result:
    """Returns what `compare` makes of the cells, also written to OUT/table.tex. `shards` replace its datasets."""
    out = Path(out or RUNS / Path(file).stem)
    result = run_cells(experiment_cells(file, out, shards, settings), device=device, precision=precision, wandb=wandb)
    write_result(out / TABLE, f"{SIGNATURE}\n{latex_table(result)}\n".encode(), SIGNATURE)
    say(f"The table is also in {out / TABLE}.")
    return result


def experiment_cells(file: Place, out: Place | None, shards: Sequence[Place], settings: Json) -> list[Cell]:
    """Every cell's settings are checked, so that a slip in the last does not wait for the others' training."""
    if not Path(file).is_file():
        raise UserError(f"There is no file {file}. Give --experiment a TOML file.")
    grid = read_grid(Path(file))
    grid = replace(grid, datasets=list(map(str, shards)) or grid.datasets)
    cells = cells_of(grid, Path(out or RUNS / Path(file).stem), settings, file)
    for cell in (cell for cell in cells if cell.trains):
        try:
            plan_of(cell)
        except UserError as error:
            raise UserError(f"{file}, {cell.label}: {error}") from None
    return cells


def plan_of(cell: Cell) -> Planned:
    if isinstance(cell.data, Features):
        data = from_caches(cell.data.cache, cell.data.val_cache)
    else:
        data = replace(from_shards([cell.data]), on_caches=bool(_features(cell)))
    return plan_for(data, _settings(cell), out=cell.folder)


def run_cells(cells: list[Cell], wandb: str | None = None, **where: Any) -> Result:
    sources: defaultdict[str, list[Path]] = defaultdict(list)
    for number, cell in enumerate(cells, 1):
        say(f"Cell {number} of {len(cells)}: {cell.label}, in {cell.folder}")
        for options in _caches_needed(cell):
            build_cache(**options, **where)
        if cell.trains:
            train(**_data_options(cell), out=cell.folder, name=cell.label, wandb=wandb, **where, **_settings(cell))
            build_cache(cell.folder / "val.h5", run=cell.folder, overwrite=True, **where)
        sources[cell.label].append(_outcome(cell))
    shards = [cell.data for cell in cells if isinstance(cell.data, str)]
    return compare(sources, shards if all(cell.kind.predictions for cell in cells) else (), device=where.get("device"))


def cell_commands(cells: list[Cell], wandb: str | None = None, **where: Any) -> list[str]:
    """A command a cell, for a job array. Once they have run, `run_cells` only caches and compares."""
    shared = [
        _command("prvr-cache build", options | where)
        for cell in cells
        if cell.trains
        for options in _caches_needed(cell)
    ]
    if shared := list(dict.fromkeys(shared)):
        say("Several cells train on the same features. Run these before them:\n" + "\n".join(shared))
    lines = []
    for cell in cells:
        if cell.trains:
            options = _data_options(cell) | {"out": cell.folder, "name": cell.label, "wandb": wandb} | where
            assignments = [word for item in _settings(cell).items() for word in ("--set", write_assignment(*item))]
            lines.append(f"{_command('prvr-train', options)} {shlex.join(assignments)}")
        else:
            lines += [_command("prvr-cache build", options | where) for options in _caches_needed(cell)]
    return [line for line in lines if line not in shared]


def _command(name: str, options: Json) -> str:
    words = (word for key, value in options.items() if value for word in (f"--{key.replace('_', '-')}", str(value)))
    return f"{name} {shlex.join(words)}"


def _plain_cache(cell: Cell, split: str) -> Json:
    """`build_cache`'s options. The plain row, and all that train on the same backbone's features, share these."""
    backbone = resolve_backbone(cell.settings.get("backbone", DEFAULT_BACKBONE))
    path = cell.folder.parent / f"plain-{slug(short_name(backbone))}" / f"{split}.h5"
    return {"cache": path, "shards": cell.data, "split": split, "backbone": backbone}


def _features(cell: Cell) -> Features | None:
    if isinstance(cell.data, Features):
        return cell.data
    if cell.trains and (cell.kind.features or needs_caches(cell.settings.get("recipe"))):
        return Features(*(str(_plain_cache(cell, split)["cache"]) for split in ("train", "val")))
    return None


def _caches_needed(cell: Cell) -> list[Json]:
    splits = ["val"] if cell.kind.plain else ["train", "val"] if _features(cell) else []
    return [_plain_cache(cell, split) for split in splits if isinstance(cell.data, str)]


def _data_options(cell: Cell) -> Json:
    return vars(features) if (features := _features(cell)) else {"shards": cell.data}


def _settings(cell: Cell) -> Json:
    return {name: value for name, value in cell.settings.items() if name != "backbone" or not _features(cell)}


def _outcome(cell: Cell) -> Path:
    if cell.kind.plain:
        return Path(cell.data.val_cache) if isinstance(cell.data, Features) else _plain_cache(cell, "val")["cache"]
    return cell.folder / "val.h5" if cell.trains else Path(cell.kind.predictions[cell.dataset])
