"""`train`: from data, a recipe and settings to a run folder."""

from collections.abc import Sequence
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any, NamedTuple

from ..cache.build import CacheOrPath
from ..common.backbone_folders import files_fingerprint
from ..common.errors import UserError
from ..common.formats import Json
from ..model.adapter import Adapter
from ..model.code_fingerprint import name_loss
from ..model.identity import moved_to
from ..model.losses import Loss
from ..model.merge import is_mergeable
from ..model.method import Method
from ..model.run_folder import RUNS, load_adapter
from ..model.runtime import pick_runtime
from .catalogue import choose_recipe
from .curves import Curves
from .data import Data, Place, from_caches, from_shards
from .plan import NOT_SETTINGS, Plan, make_plan
from .recipe import Recipe, Setup
from .resuming import FILES, run_in, settings_begun_with
from .world import joined


class Planned(NamedTuple):
    recipe: type[Recipe]
    method: type[Method] | None
    plan: Plan
    base: Adapter | None  # that the `init` setting names
    folder: Path


def train(
    shards: Place | Sequence[Place] | None = None,
    out: Place | None = None,
    *,
    cache: CacheOrPath | None = None,
    val_cache: CacheOrPath | None = None,
    loss: Loss | None = None,
    name: str | None = None,
    wandb: str | None = None,
    device: str | None = None,
    precision: str | None = None,
    **settings: Any,
) -> Path:
    """Train or continue the run at `out` (runs/NAME), and return its path. docs/training.md lists `settings`."""
    if shards and not (cache or val_cache):
        data = from_shards([shards] if isinstance(shards, Place) else shards)
    elif cache and val_cache and not shards:
        data = from_caches(cache, val_cache)
    else:
        raise UserError("Give --shards; or to train on cached features, --cache and --val-cache.")
    if name is not None and (not name.strip(". ") or (out is None and Path(name).name != name)):
        raise UserError(f"'{name}' cannot name a run's folder. Give --name a word, or --out a path.")
    recipe, method, plan, base, folder = plan_for(data, settings, loss, out or (name and RUNS / name))
    plan, curves = replace(plan, name=name), Curves(wandb)
    trains, val, about = data.open(folder, base)
    if "backbone" in plan.settings and (files := files_fingerprint(plan.settings["backbone"])):
        about["fingerprints"][FILES] = files
    with joined(device) as (world, device):
        runtime = pick_runtime(device, precision or ("fp32" if data.on_caches else None))
        setup = Setup(plan, trains, val, runtime, world, base, method, loss)
        return run_in(folder, plan, about, lambda: recipe(setup), world, curves, follows_data=out is None)


def plan_for(data: Data, settings: Json, loss: Loss | None = None, out: Place | None = None) -> Planned:
    given, extras, base = dict(settings), {"loss": name_loss(loss)} if loss else {}, None
    recipe, method = choose_recipe(given.pop("recipe", None), data.sources[0], data.on_caches)
    if len(data.sources) > 1 and not recipe.joint:
        raise UserError(f"{recipe.name} trains on one dataset. Give --shards once.")
    if loss and not recipe.takes_method:
        raise UserError(f"{recipe.name} takes no loss of your own.")
    if init := given.pop("init", None):
        if not isinstance(init, Place):
            raise UserError(f"The setting init cannot be {init!r}. Give a run's folder, in quotes if it is a number.")
        base = moved_to(str(given["backbone"]) if "backbone" in given else None, load_adapter(init), init)
        given = _inherited(base, recipe, method) | given | ({} if data.on_caches else {"backbone": base.spec.backbone})
        extras["init"] = f"{base.origin.get('dataset')}@{base.fingerprint()[:6]}"
    folder = Path(out or RUNS / (f"{data.name}-{method.__name__}" if method else recipe.folder_name(data.name)))
    own_data = not (data.benchmark.splits or data.benchmark.generated or "preset" in given)
    suggested = recipe.suggested(data.videos, data.frames, settings_begun_with(folder)) if own_data else {}
    plan = make_plan(recipe, method, data.name, data.benchmark, data.frames, given, suggested)
    chosen = {name: value for name, value in suggested.items() if name not in given and plan.changes.get(name) == value}
    return Planned(recipe, method, replace(plan, settings=plan.settings | extras, chosen=chosen), base, folder)


def _inherited(base: Adapter, recipe: type[Recipe], method: type[Method] | None) -> Json:
    """A run whose tensors go on training passes on the settings of its model and its score."""
    spec = base.spec
    if is_mergeable(spec):
        return {}
    if spec.method and base.origin["recipe"] != (method.__name__ if method else recipe.name):
        raise UserError(f"The run given as --init was trained as {base.origin['recipe']}. Name that with --recipe.")
    had = asdict(spec) | ({} if spec.scoring.pooling == "method" else asdict(spec.scoring))
    names = {each.name for part in recipe.parts for each in fields(part)} - NOT_SETTINGS
    names -= set(asdict(spec.scoring)) if method and method.overrides("score") else set()
    return {name: had[name] for name in names if name in had} | (spec.method.settings if spec.method else {})
