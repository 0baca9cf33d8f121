"""What a run is to do. Users give flat settings; each goes to the dataclass that owns it."""

import contextlib
import inspect
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, fields, replace
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, with_config

from ..common.errors import UserError
from ..common.formats import Json, digest
from ..common.settings import STRICT, checked
from ..manifests.benchmarks import load_benchmark
from ..model.backbone import resolve_backbone
from ..model.spec import ModelSpec, Scoring
from ..prep.dataset import Dataset
from .presets import preset_settings


@with_config(STRICT)
@dataclass(frozen=True)
class Training:
    epochs: PositiveInt = 10
    batch_size: Annotated[int, Field(ge=2)] = 48
    lr: PositiveFloat = 2e-4
    seed: NonNegativeInt = 0
    warmup: Annotated[float, Field(ge=0, le=1)] = 0.1  # share of the steps
    weight_decay: NonNegativeFloat = 0.01
    max_grad_norm: PositiveFloat = 1.0
    drop_last: bool = False
    segments: Literal["whole", "authors"] = "whole"


NOT_SETTINGS = {"frames", "scoring"}  # the shards decide the first; the second is its own fields
OWNERS = {
    each.name: kind for kind in (ModelSpec, Scoring, Training) for each in fields(kind) if each.name not in NOT_SETTINGS
}


@dataclass(frozen=True)
class Plan:
    recipe: str
    spec: ModelSpec
    training: Training
    loss: str | None  # the user's own
    dataset: str
    changes: Json  # to the dataset's default settings, but for the seed: what runs share that differ only by luck

    def settings(self) -> Json:
        values = asdict(self.spec) | asdict(self.spec.scoring) | asdict(self.training)
        return {name: values[name] for name in OWNERS} | {"recipe": self.recipe, "loss": self.loss}

    def origin(self, epoch: int) -> Json:
        """What an adapter records of its training."""
        run = {"recipe": self.recipe, "dataset": self.dataset, "changes": self.changes}
        return run | {"seed": self.training.seed, "epoch": epoch, "epochs": self.training.epochs}


def make_plan(dataset: Dataset, settings: Mapping[str, Any], loss: Callable[..., Any] | None = None) -> Plan:
    """The user's settings win over their preset's, and those over the dataset's."""
    given, frames = dict(settings), dataset.sampling.frames
    recipe, preset = given.pop("recipe", "ita"), preset_settings(given.pop("preset", "paper"), frames)
    if recipe != "ita":
        raise UserError(f"There is no recipe '{recipe}'. Choose from: ita.")
    if unknown := given.keys() - OWNERS.keys():
        raise UserError(f"There is no setting '{min(unknown)}'. Choose from: preset, {', '.join(OWNERS)}.")
    defaults = load_benchmark(dataset.info["benchmark"]).training
    usual = Plan(recipe, *_share_out(defaults, frames), None, dataset.name, {}).settings()
    plan = Plan(recipe, *_share_out(defaults | preset | given, frames), _name(loss), dataset.name, {})
    changes = {name: value for name, value in plan.settings().items() if value != usual[name] and name != "seed"}
    return replace(plan, changes=changes)


def _share_out(values: Mapping[str, Any], frames: int) -> tuple[ModelSpec, Training]:
    def owned_by(kind: type) -> Json:
        return {name: value for name, value in values.items() if OWNERS[name] is kind}

    spec = checked(ModelSpec, owned_by(ModelSpec) | {"frames": frames, "scoring": owned_by(Scoring)})
    return replace(spec, backbone=resolve_backbone(spec.backbone)), checked(Training, owned_by(Training))


def _name(loss: Callable[..., Any] | None) -> str | None:
    """With a fingerprint of its source, so that an edited loss does not continue the old one's run."""
    if loss is None:
        return None
    name = getattr(loss, "__name__", type(loss).__name__)
    with contextlib.suppress(OSError, TypeError):  # typed at a prompt, or not a plain function
        name += f"@{digest(inspect.getsource(loss))[:6]}"
    return name
