"""An experiment's file: a grid of methods, settings, datasets and seeds, and the cells that it makes."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, with_config

from ..cache.file import open_cache
from ..common.errors import UserError
from ..common.formats import Json
from ..common.settings import STRICT, checked
from ..dataset.folder import Dataset
from .config import read_config, spelled, write_assignment


@with_config(STRICT)
@dataclass(frozen=True)
class Features:
    cache: str
    val_cache: str


@with_config(STRICT)
@dataclass(frozen=True)
class Grid:
    methods: Annotated[dict[str, dict[str, Any]], Field(min_length=1)]
    datasets: list[str | Features] = field(default_factory=list)
    seeds: Annotated[list[int], Field(min_length=1)] = field(default_factory=lambda: [0])
    settings: dict[str, Any] = field(default_factory=dict)  # for every method


@with_config(STRICT)
@dataclass(frozen=True)
class Kind:
    """The keys of a method's table that are no settings of a recipe."""

    plain: bool = False  # the backbone as it is
    features: bool = False  # it trains on the backbone's cached features
    predictions: dict[str, str] = field(default_factory=dict)  # someone else's file, by the dataset's name
    vary: dict[str, Annotated[list[Any], Field(min_length=1)]] = field(default_factory=dict)


@dataclass(frozen=True)
class Cell:
    label: str
    data: str | Features
    dataset: str  # its name
    kind: Kind
    own: Json  # the settings that are its method's alone
    settings: Json
    folder: Path

    @property
    def trains(self) -> bool:
        return not (self.kind.plain or self.kind.predictions)


def read_grid(path: Path) -> Grid:
    content = read_config(path)
    if unknown := content.keys() - Grid.__annotations__.keys():
        raise UserError(f"{path} has '{min(unknown)}' at its top. Put it under [settings], or under [methods.NAME].")
    if "methods" not in content:
        raise UserError(f"{path} has no methods. Give each a table, as in [methods.ITA].")
    return checked(Grid, content, path)


def cells_of(grid: Grid, out: Path, overrides: Json, origin: object) -> list[Cell]:
    """Each lies in OUT/DATASET/METHOD-seedN. `overrides` win over the shared settings, not a method's own."""
    if not grid.datasets:
        raise UserError(f'{origin} names no data. Write datasets = ["shards/NAME"] in it, or pass --shards.')
    shared, cells = spelled(grid.settings) | overrides, []
    seeds = [shared.pop("seed")] if "seed" in shared else grid.seeds
    for data in grid.datasets:
        dataset = Dataset(data).name if isinstance(data, str) else open_cache(data.val_cache).data.dataset
        for label, kind, own in _rows(grid, origin):
            if kind.predictions and dataset not in kind.predictions:
                raise UserError(
                    f"{origin}: {label} has no predictions for {dataset}. Add predictions.{dataset} = FILE."
                )
            folder, settings = out / dataset / slug(label), shared | own
            if kind.plain or kind.predictions:
                cells.append(Cell(label, data, dataset, kind, own, settings, folder))
                continue
            for seed in [own["seed"]] if "seed" in own else seeds:
                place = folder.with_name(f"{folder.name}-seed{seed}")
                cells.append(Cell(label, data, dataset, kind, own, settings | {"seed": seed}, place))
    folders = [cell.folder for cell in cells]
    if twice := next((folder for folder in folders if folders.count(folder) > 1), None):
        raise UserError(f"{origin}: two cells would both be {twice}. Give each method, dataset and seed its own name.")
    return cells


def _rows(grid: Grid, origin: object) -> Iterator[tuple[str, Kind, Json]]:
    for name, table in grid.methods.items():
        own = spelled(table)
        kind = checked(Kind, {key: own.pop(key) for key in Kind.__annotations__ if key in own}, origin)
        if unused := own.keys() - {"backbone"} if kind.plain or kind.predictions else None:
            raise UserError(f"{origin}: {name} is not trained, so it has no use for '{min(unused)}'. Leave it out.")
        for values in product(*kind.vary.values()):
            varied = spelled(dict(zip(kind.vary, values)))
            words = (write_assignment(key, value).replace('"', "") for key, value in varied.items())
            yield " ".join([name, *words]), kind, own | varied


def slug(label: str) -> str:
    return re.sub(r"[^\w.+]+", "-", label.replace("=-", "-minus")).strip("-.").lower() or "method"
