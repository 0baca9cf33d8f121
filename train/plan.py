"""What a run is to do. Users give flat settings; each goes to the dataclass that owns it."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field, fields
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, with_config

from ..common.backbones import resolve_backbone
from ..common.errors import UserError
from ..common.formats import Json
from ..common.settings import STRICT, checked
from ..manifests.benchmarks import Benchmark
from ..model.method import Method
from ..model.own_method import code_of
from ..model.spec import Scoring

Count = Annotated[int, Field(ge=1, le=10**9)]

# The data, --init and a user's code decide these.
NOT_SETTINGS = {"frames", "event_frames", "scoring", "base", "method", "global_attention_heads"}
SMALL_VIDEOS = 1000
NONE = ("none", "None", "null")  # TOML has no word for it


@with_config(STRICT)
@dataclass(frozen=True)
class Training:
    epochs: Count = 10
    batch_size: Annotated[int, Field(ge=2, le=10**9)] = 48
    lr: Annotated[float, Field(gt=0, le=1e6)] = 2e-4
    seed: Annotated[int, Field(ge=0, lt=2**64)] = 0
    warmup: Annotated[float, Field(ge=0, le=1)] = 0.1  # share of the steps
    decay: Literal["cosine", "linear"] = "cosine"  # of the rate, to zero
    patience: Count | None = None  # epochs without a gain, after which it stops
    weight_decay: NonNegativeFloat = 0.01
    max_grad_norm: PositiveFloat = 1.0
    drop_last: bool = False


class Rules:
    """The part of a recipe that says which settings it has."""

    name: ClassVar[str]
    parts: ClassVar[tuple[Any, ...]] = ()  # the dataclasses of its settings, besides `Training`
    defaults: ClassVar[Json] = {}  # where it differs from theirs

    def __init_subclass__(cls) -> None:
        cls.name = vars(cls).get("name", cls.__name__)

    @classmethod
    def presets(cls, frames: int) -> dict[str, Json]:
        return {"paper": {}}

    @classmethod
    def for_small_collections(cls, videos: int, frames: int) -> Json:
        """For the user's own data of under SMALL_VIDEOS training videos, where they name no preset."""
        return {}

    @classmethod
    def suggested(cls, videos: int, frames: int, earlier: Json | None) -> Json:
        """`earlier` holds the settings of the run that is being continued, if any."""
        small = cls.for_small_collections(videos, frames)
        if earlier:
            return {name: earlier[name] for name in small if name in earlier}
        return small if videos < SMALL_VIDEOS else {}

    @classmethod
    def implied(cls, given: Json) -> Json:
        """Settings that follow from those that were given, unless they were given too."""
        return {}

    @classmethod
    def unused(cls, settings: Json) -> Iterator[tuple[set[str], str]]:
        """The settings that would change nothing, and why."""
        if settings.get("pooling") == "method" or (
            settings.get("pooling") == "contextualizer" and not settings.get("contextualizer")
        ):
            yield {"pooling"}, f" without a {settings['pooling']}"
        if settings.get("pooling", "affinity") != "affinity":
            yield {"top_k", "temperature", "threshold"}, f" with pooling = {settings['pooling']}"


@dataclass(frozen=True)
class Plan:
    recipe: str  # its name, or its method's
    dataset: str
    settings: Json
    defaults: Json  # for this recipe and dataset
    chosen: Json = field(default_factory=dict)  # what prvr chose in place of those
    name: str | None = None  # the user's, for tables

    def part[Part](self, kind: type[Part], **more: Any) -> Part:
        return checked(kind, _owned(kind, self.settings) | more)

    @property
    def training(self) -> Training:
        return self.part(Training)

    @property
    def changes(self) -> Json:
        """What runs have in common that differ only by their luck."""
        return {name: v for name, v in self.settings.items() if v != self.defaults.get(name) and name != "seed"}

    def origin(self, epoch: int) -> Json:
        """What an adapter records of its training."""
        run = {"recipe": self.recipe, "dataset": self.dataset, "changes": self.changes}
        run |= {key: value for key, value in {"name": self.name, "chosen": list(self.chosen)}.items() if value}
        return run | {"seed": self.training.seed, "epoch": epoch, "epochs": self.training.epochs}


def make_plan(
    rules: type[Rules],
    method: type[Method] | None,
    dataset: str,
    benchmark: Benchmark,
    frames: int,
    settings: Mapping[str, Any],
    suggested: Json,
) -> Plan:
    """Settings in order: the user's, their preset's, the method's, the dataset's, the suggested and the recipe's."""
    name, parts, presets = method.__name__ if method else rules.name, _parts(rules, method), rules.presets(frames)
    given: Json = {key: None if isinstance(value, str) and value in NONE else value for key, value in settings.items()}
    if not isinstance(preset := (named := given.pop("preset", None)) or "paper", str) or preset not in presets:
        raise UserError(f"{name} has no preset '{preset}'. Choose from: {', '.join(presets)}.")
    defaults = benchmark.training.get(rules.name, {}) | (method.defaults if method else {})
    if (datasets_preset := defaults.pop("preset", None)) and not named:
        defaults = presets[datasets_preset] | defaults
    usual = _complete(parts, rules.defaults | defaults)
    if unknown := (given.keys() | (method.defaults.keys() if method else set())) - usual.keys():
        raise UserError(f"{name} has no setting '{min(unknown)}'. Choose from: preset, {', '.join(usual)}.")
    implied = rules.implied({"backbone": usual.get("backbone")} | given)
    complete = _complete(parts, rules.defaults | suggested | defaults | presets[preset] | implied | given)
    own = method or (None if rules.__module__.startswith("prvr.") else rules)
    plan = Plan(name, dataset, complete | ({"code": code_of(own)} if own else {}), usual)
    for names, reason in rules.unused(plan.settings):
        if unused := plan.changes.keys() & given.keys() & names:
            raise UserError(f"{name} has no use for the setting '{min(unused)}'{reason}. Leave it out.")
    return plan


def _parts(rules: type[Rules], method: type[Method] | None) -> list[Any]:
    parts = [
        part for part in (*rules.parts, Training) if not (part is Scoring and method and method.overrides("score"))
    ]
    if method is None:
        return parts
    if not hasattr(method.Settings, "__dataclass_fields__"):
        raise UserError(f"{method.__name__}.Settings must be a dataclass. Put @dataclass above it.")
    taken = {each.name for part in parts for each in fields(part)} | {"preset", "recipe", "init", "code", "loss"}
    if clashes := taken & {each.name for each in fields(method.Settings)}:
        raise UserError(f"{method.__name__} has a setting '{min(clashes)}', and so has {rules.name}. Rename yours.")
    return [*parts, method.Settings]


def _complete(parts: list[Any], values: Json) -> Json:
    """Every setting, checked, and in its one spelling."""
    built: list[Any] = [checked(kind, _owned(kind, values)) for kind in parts]
    every = {name: value for part in built for name, value in asdict(part).items() if name not in NOT_SETTINGS}
    return every | ({"backbone": resolve_backbone(every["backbone"])} if "backbone" in every else {})


def _owned(kind: Any, values: Json) -> Json:
    return {each.name: values[each.name] for each in fields(kind) if each.name in values}
