"""What a run is to do. Users give flat settings; each goes to the dataclass that owns it."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, fields
from typing import Annotated, Any, Literal, TypeVar

from pydantic import Field, NonNegativeFloat, PositiveFloat, with_config

from ..common.errors import UserError
from ..common.formats import Json
from ..common.settings import STRICT, checked
from ..manifests.benchmarks import Benchmark
from ..model.backbone import resolve_backbone
from ..model.situations import HeadSpec
from ..model.spec import ModelSpec, Scoring
from .presets import RECIPE_DEFAULTS, preset_settings

Part = TypeVar("Part")
Count = Annotated[int, Field(ge=1, le=10**9)]


@with_config(STRICT)
@dataclass(frozen=True)
class Training:
    epochs: Count = 10
    batch_size: Annotated[int, Field(ge=2, le=10**9)] = 48
    lr: Annotated[float, Field(gt=0, le=1e6)] = 2e-4
    seed: Annotated[int, Field(ge=0, lt=2**64)] = 0
    warmup: Annotated[float, Field(ge=0, le=1)] = 0.1  # share of the steps
    weight_decay: NonNegativeFloat = 0.01
    max_grad_norm: PositiveFloat = 1.0
    drop_last: bool = False


@with_config(STRICT)
@dataclass(frozen=True)
class ITASettings:
    segments: Literal["whole", "authors"] = "whole"


@with_config(STRICT)
@dataclass(frozen=True)
class SRLSettings:
    # The four losses' weights: of mean frames (clip) and of the contextualizer's tokens (vc).
    clip_event: NonNegativeFloat = 1.0
    vc_event: NonNegativeFloat = 1.0
    clip_video: NonNegativeFloat = 0.25
    vc_video: NonNegativeFloat = 0.25
    negatives: Annotated[int, Field(ge=0, le=1000)] = 4  # an event, in each step
    negative_pool: Count = 8  # an event, over the whole run
    data_share: Annotated[float, Field(gt=0, le=1)] = 1.0
    own_prompts: bool = True  # whether an event's `prompt` overrides the template


PARTS = {
    "ita": (ModelSpec, Scoring, Training, ITASettings),
    "srl-clip": (ModelSpec, Scoring, Training, SRLSettings),
    "situations": (HeadSpec, Training),
}
NOT_SETTINGS = {
    "frames",
    "event_frames",
    "scoring",
    "base",
    "global_attention_heads",
}  # the data and files decide these
NONE = ("none", "None", "null", "")  # TOML has no word for it


@dataclass(frozen=True)
class Plan:
    recipe: str
    dataset: str
    settings: Json
    defaults: Json  # for this recipe and dataset

    def part(self, kind: type[Part], **more: Any) -> Part:
        return checked(kind, _owned(kind, self.settings) | more)

    @property
    def training(self) -> Training:
        return self.part(Training)

    @property
    def changes(self) -> Json:
        """What runs have in common that differ only by their luck."""
        return {name: v for name, v in self.settings.items() if v != self.defaults.get(name) and name != "seed"}

    def spec(self, **from_data: Any) -> ModelSpec:
        return self.part(ModelSpec, scoring=self.part(Scoring), **from_data)

    def origin(self, epoch: int) -> Json:
        """What an adapter records of its training."""
        run = {"recipe": self.recipe, "dataset": self.dataset, "changes": self.changes}
        return run | {"seed": self.training.seed, "epoch": epoch, "epochs": self.training.epochs}


def make_plan(recipe: str, dataset: str, benchmark: Benchmark, frames: int, settings: Mapping[str, Any]) -> Plan:
    """The user's settings win over their preset's, those over the dataset's, and those over the recipe's."""
    if recipe not in PARTS:
        raise UserError(f"There is no recipe '{recipe}'. Choose from: {', '.join(PARTS)}.")
    if not benchmark.trainable:
        raise UserError(f"{dataset} is {benchmark.title}, whose licence forbids training or tuning on it.")
    given: Json = {name: None if name == "threshold" and value in NONE else value for name, value in settings.items()}
    given = preset_settings(given.pop("preset", "paper"), frames) | given
    defaults = RECIPE_DEFAULTS[recipe] | benchmark.training.get(recipe, {})
    usual = _complete(recipe, defaults)
    if unknown := given.keys() - usual.keys():
        raise UserError(f"{recipe} has no setting '{min(unknown)}'. Choose from: preset, {', '.join(usual)}.")
    if recipe == "srl-clip" and "lora_rank" in given:
        given.setdefault("lora_alpha", given["lora_rank"] or 1)
    plan = Plan(recipe, dataset, _complete(recipe, defaults | given), usual)
    for names, reason in _unused(recipe, plan.settings):
        if unused := plan.changes.keys() & names:
            raise UserError(f"{recipe} has no use for the setting '{min(unused)}'{reason}. Leave it out.")
    return plan


def _unused(recipe: str, settings: Json) -> Iterator[tuple[set[str], str]]:
    """The settings that would change nothing, and why."""
    if recipe == "ita":
        yield {"contextualizer"}, ", which only srl-clip trains"
    if recipe == "srl-clip":
        yield (
            {"grouping", "relative_bias", "relative_bias_start", "global_attention_start"},
            ": it encodes each frame alone",
        )
        if not settings["contextualizer"]:
            yield {name for name in ("vc_event", "vc_video") if settings[name]}, " without a contextualizer"
    if settings.get("pooling") == "contextualizer" and not settings["contextualizer"]:
        yield {"pooling"}, " without a contextualizer"
    if settings.get("pooling", "affinity") != "affinity":
        yield {"top_k", "temperature", "threshold"}, f" with pooling = {settings['pooling']}"
    if settings.get("finetune"):
        yield (
            {"lora_towers", "lora_layers", *(["lora_rank", "lora_alpha"] if settings["lora_rank"] else [])},
            " with finetune",
        )


def _complete(recipe: str, values: Json) -> Json:
    """Every setting of a recipe, checked, and in its one spelling."""
    parts: list[Any] = [checked(kind, _owned(kind, values)) for kind in PARTS[recipe]]
    every = {name: value for part in parts for name, value in asdict(part).items() if name not in NOT_SETTINGS}
    return every | ({"backbone": resolve_backbone(every["backbone"])} if "backbone" in every else {})


def _owned(kind: Any, values: Json) -> Json:
    return {each.name: values[each.name] for each in fields(kind) if each.name in values}
