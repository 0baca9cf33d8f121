"""`train` and `train_situations`: from data and settings to a run folder."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from ..cache.build import CacheOrPath, as_cache
from ..common.errors import UserError, listing
from ..common.files import link
from ..common.formats import Json, digest
from ..eval.fitness import fit_to_score
from ..manifests.benchmarks import stored_benchmark
from ..model.adapter import Adapter
from ..model.folders import files_fingerprint
from ..model.identity import moved_to
from ..model.losses import Loss
from ..model.merge import refuse_unless_mergeable
from ..model.run import RUNS, load_adapter
from ..model.runtime import pick_runtime
from ..prep.dataset import Dataset, Split
from ..prep.fingerprints import among
from .code_fingerprint import name_loss
from .ita import ITARecipe
from .plan import Plan, make_plan
from .recipe import Recipe
from .runs import FILES, run_in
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
    _refuse_trained_videos(val, trains, base)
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
    about["fingerprints"] |= {FILES: files} if (files := files_fingerprint(plan.settings["backbone"])) else {}
    with joined(device) as (world, device):
        runtime = pick_runtime(device, precision)

        def make_recipe() -> Recipe:
            if plan.recipe == "ita":
                return ITARecipe(plan, trains[0], val, runtime, world, base, loss)
            return SRLRecipe(plan, trains, val, runtime, world, base)

        return run_in(folder, plan, about, make_recipe, world, follows_data=out is None)


def _refuse_trained_videos(val: Split, trains: list[Split], base: Adapter | None) -> None:
    """A published benchmark may have a video in both of its own splits, and its results then say so."""
    others = [split for split in trains if not (val.dataset.benchmark.splits and split.dataset is val.dataset)]
    trained = [content for split in others for content in split.contents]
    if base and not (val.dataset.benchmark.splits and base.origin.get("benchmarks") == [val.dataset.benchmark.name]):
        trained += base.videos or []
    if trained and (seen := val.videos["video_id"][among(val.contents, trained)].tolist()):
        raise UserError(
            f"These val videos of {val.dataset.folder} are also trained on, which would inflate its scores:\n"
            f"{listing(seen)}\nTake them out of one side."
        )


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
    base, extras = None, {"loss": name_loss(loss)} if loss else {}
    if init := given.pop("init", None):
        if not isinstance(init, Place):
            raise UserError(
                f"The setting init cannot be {init!r}. Give a run's folder, in quotes if it looks like a number."
            )
        base = moved_to(str(given["backbone"]) if "backbone" in given else None, load_adapter(init), init)
        refuse_unless_mergeable(base.spec, init)
        given.setdefault("backbone", base.spec.backbone)
        extras["init"] = f"{base.origin.get('dataset')}@{base.fingerprint()[:6]}"
    name = "+".join(dataset.name for dataset in datasets)
    plan, *_ = (make_plan(recipe, name, each.benchmark, each.sampling.frames, given) for each in datasets)
    return replace(plan, settings=plan.settings | extras), base


def train_situations(
    cache: CacheOrPath, val_cache: CacheOrPath, out: Place | None = None, *, device: str | None = None, **settings: Any
) -> Path:
    """Train or continue a situation head (runs/NAME-situations) on the events of two caches of one model."""
    caches = {"train": as_cache(cache), "val": fit_to_score(val_cache)}
    if "library" in (data := caches["train"].about):
        raise UserError(f"{caches['train'].path} is a search library, and has no events. Build a cache of a dataset.")
    plan = make_plan("situations", data["dataset"], stored_benchmark(data), 1, settings)
    about = {
        "validation": {
            name: caches["val"].about[name] for name in ("dataset", "protocol", "videos", "expected_videos")
        },
        "fingerprints": {f"the {name} cache": digest(each.about["fingerprints"]) for name, each in caches.items()},
    }
    runtime, folder = pick_runtime(device, "fp32"), Path(out or RUNS / f"{plan.dataset}-situations")
    recipe = partial(SituationRecipe, plan, caches["train"], caches["val"], runtime)
    return run_in(folder, plan, about, recipe, World(), follows_data=False)
