"""How a model is trained, and how flat settings from users find the dataclass that owns them."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from typing import Annotated, Any

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, with_config

from ..common.errors import UserError
from ..common.settings import STRICT, checked
from ..model.spec import ModelSpec, Scoring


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


FROM_ELSEWHERE = {"frames", "scoring"}  # the shards decide the first; the second is its own fields
OWNERS = {
    each.name: kind
    for kind in (ModelSpec, Scoring, Training)
    for each in fields(kind)
    if each.name not in FROM_ELSEWHERE
}


def resolve_settings(values: Mapping[str, Any], frames: int) -> tuple[ModelSpec, Training]:
    if unknown := values.keys() - OWNERS.keys():
        raise UserError(f"There is no setting '{min(unknown)}'. Choose from: {', '.join(OWNERS)}.")

    def owned_by(kind: type) -> dict[str, Any]:
        return {name: value for name, value in values.items() if OWNERS[name] is kind}

    spec = checked(ModelSpec, owned_by(ModelSpec) | {"frames": frames, "scoring": owned_by(Scoring)})
    return spec, checked(Training, owned_by(Training))


def flatten_settings(spec: ModelSpec, training: Training) -> dict[str, Any]:
    values = asdict(spec) | asdict(spec.scoring) | asdict(training)
    return {name: values[name] for name in OWNERS}
