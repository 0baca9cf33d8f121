"""`train` and `train_situations`: from data and settings to a run folder."""

import contextlib
import inspect
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..cache.file import open_cache
from ..common.errors import UserError
from ..common.files import link
from ..common.formats import Json, digest
from ..manifests.benchmarks import load_benchmark
from ..model.adapter import Adapter
from ..model.losses import Loss
from ..model.merge import refuse_unless_mergeable
from ..model.run import RUNS, load_adapter
from ..model.runtime import pick_runtime
from ..prep.dataset import Dataset
from .ita import ITARecipe
from .plan import Plan, make_plan
from .recipe import Recipe
from .runs import run_in
from .situation_recipe import SituationRecipe
from .srl import SRLRecipe
from .world import World, joined

Place = str | Path


def train(
    shards: Place | Sequence[Place],
    out: Place | None = None,
    *,
    loss: Loss | None = None,
    device: str | None = None,
    precision: str | None = None,
    **settings: Any,
) -> Path:
    """Train or continue the run at `out` (runs/NAME), and return its path. docs/training.md lists `settings`."""
    datasets = [Dataset(each) for each in ([shards] if isinstance(shards, Place) else shards)]
    folder = Path(out or RUNS / "+".join(dataset.name for dataset in datasets))
    plan, base = plan_for(datasets, settings, loss)
    trains = [dataset.split("train") for dataset in datasets]
    validated = next((dataset for dataset in datasets if "val" in dataset.info["splits"]), datasets[0])
    val = validated.split("val")
    about = {
        "shards": link(validated.folder, folder),
        "validation": val.describe(),
        "trained_on": [split.describe() for split in trains],
        "fingerprints": {
            f"{split.name} {part}" + f" of source {number}" * (number > 1): value
            for number, split in enumerate([val, *trains])
            for part, value in split.fingerprints().items()
        },
    }
    with joined(device) as (world, device):
        runtime = pick_runtime(device, precision)

        def make_recipe() -> Recipe:
            if plan.recipe == "ita":
                return ITARecipe(plan, trains[0], val, runtime, world, base, loss)
            return SRLRecipe(plan, trains, val, runtime, world, base)

        return run_in(folder, plan, about, make_recipe, world)


def plan_for(datasets: list[Dataset], settings: Json, loss: Loss | None = None) -> tuple[Plan, Adapter | None]:
    """The plan, and the adapter that the `init` setting names. Data with events get srl-clip unless told otherwise."""
    first, given = datasets[0], dict(settings)
    recipe = given.pop("recipe", "srl-clip" if first.sampling.events else "ita")
    if recipe == "situations":
        raise UserError("A situation head trains on caches. Pass --cache and --val-cache in place of --shards.")
    if recipe == "ita" and len(datasets) > 1:
        raise UserError("ita trains on one dataset. Give --shards once.")
    if recipe != "ita" and loss:
        raise UserError("Only the ita recipe takes a loss of your own.")
    base, extras = None, {"loss": _name(loss)} if loss else {}
    if init := given.pop("init", None):
        base = load_adapter(init)
        refuse_unless_mergeable(base.spec, init)
        given.setdefault("backbone", base.spec.backbone)
        extras["init"] = f"{base.origin.get('dataset')}@{base.fingerprint()[:6]}"
    name = "+".join(dataset.name for dataset in datasets)
    plan, *_ = (make_plan(recipe, name, each.benchmark, each.sampling.frames, given) for each in datasets)
    if base and plan.settings["backbone"] != base.spec.backbone:
        raise UserError(f"{init} was trained on {base.spec.backbone}. Leave out --backbone.")
    return replace(plan, settings=plan.settings | extras), base


def train_situations(
    cache: Place, val_cache: Place, out: Place | None = None, *, device: str | None = None, **settings: Any
) -> Path:
    """Train or continue a situation head (runs/NAME-situations) on the events of two caches of one model."""
    caches = {"train": open_cache(cache), "val": open_cache(val_cache)}
    data = caches["train"].about
    plan = make_plan("situations", data["dataset"], load_benchmark(data["benchmark"]), 1, settings)
    about = {
        "validation": {
            name: caches["val"].about[name] for name in ("dataset", "protocol", "videos", "expected_videos")
        },
        "fingerprints": {f"the {name} cache": digest(each.about["fingerprints"]) for name, each in caches.items()},
    }
    runtime, folder = pick_runtime(device, "fp32"), Path(out or RUNS / f"{plan.dataset}-situations")
    return run_in(folder, plan, about, lambda: SituationRecipe(plan, caches["train"], caches["val"], runtime), World())


def _name(loss: Loss) -> str:
    """With a fingerprint of its source, so that an edited loss does not continue the old one's run."""
    name = getattr(loss, "__name__", type(loss).__name__)
    with contextlib.suppress(OSError, TypeError):  # typed at a prompt, or not a plain function
        name += f"@{digest(inspect.getsource(loss))[:6]}"
    return name
