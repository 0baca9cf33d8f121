"""A recipe: all that the loop, the settings and the commands need to know of a way to train."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import torch
from torch import Tensor

from ..common.errors import UserError
from ..common.formats import Json
from ..eval.tables import Table, retrieval_table
from ..model.adapter import Adapter
from ..model.losses import Loss
from ..model.method import Method
from ..model.own_method import describe_method
from ..model.runtime import Runtime
from ..model.spec import Scoring
from ..model.tensors import Tensors
from .plan import Plan, Rules
from .world import World

CACHED_FEATURES = "cached features"  # a baseline's name, where those are a run's or were imported


@dataclass(frozen=True)
class Setup:
    plan: Plan
    trains: list[Any]  # splits of datasets; or caches, if the recipe is on those
    val: Any
    runtime: Runtime
    world: World
    base: Adapter | None = None  # the run to start from
    method: type[Method] | None = None
    loss: Loss | None = None

    def method_fields(self, width: int, text_width: int | None = None) -> Json:
        """The `scoring` and the `method` of a `ModelSpec`, for embeddings of this width."""
        scoring = (
            Scoring(pooling="method") if self.method and self.method.overrides("score") else self.plan.part(Scoring)
        )
        method = self.method and describe_method(self.method, self.plan.part(self.method.Settings), width, text_width)
        return {"scoring": scoring, "method": method}


class Recipe(Rules):
    on_caches: ClassVar[bool] = False  # else on shards
    joint: ClassVar[bool] = False  # whether it takes several datasets
    takes_method: ClassVar[bool] = False  # whether a user's `Method` or loss can go into it
    criterion: ClassVar[str] = "SumR"  # the validation metric to watch
    betas: ClassVar[tuple[float, float]] = (0.9, 0.98)  # Adam's
    keeps_last: ClassVar[bool] = False  # whether the last epoch is the result, not the best by the criterion

    ablations: ClassVar[dict[str, Path]] = {}  # the experiment files that --ablate names

    spec: Any  # the dataclass that describes its model
    steps_an_epoch: int
    weights: str | None = None  # a fingerprint of what is frozen

    def __init__(self, setup: Setup) -> None:
        self.plan, self.training, self.runtime, self.world = setup.plan, setup.plan.training, setup.runtime, setup.world

    @classmethod
    def is_default_for(cls, data: Any) -> bool:
        """Of a dataset, or of a cache if the recipe is on those."""
        return False

    @classmethod
    def folder_name(cls, dataset: str) -> str:
        return f"{dataset}-{cls.name}"

    @staticmethod
    def table(results: dict[str, Json], title: str) -> Table:
        """Of what `validate` gives."""
        return retrieval_table(results, title)

    def picked_on(self, dataset: str) -> Json:
        """For an adapter's origin, so that results on that dataset's val split can say so."""
        return {"picked_on": dataset} if self.training.epochs > 1 and not self.keeps_last else {}

    def notes(self) -> list[str]:
        """What the run must say at its start, and beside its results."""
        return []

    def trained(self) -> dict[str, Tensor]:
        """All that training changes. Those that need a gradient are optimised, and all are saved."""
        raise NotImplementedError

    @torch.no_grad()
    def start_from(self, tensors: Tensors) -> None:
        """Begin with an earlier run's trained tensors. Any that it lacked begin as they always do."""
        trained = self.trained()
        for name, tensor in tensors.items():
            if name not in trained or trained[name].shape != tensor.shape:
                raise UserError(
                    f"The run given as --init has {name}, which does not fit this one. Train with its --recipe, its "
                    "model's settings, and as many --frames a clip."
                )
            trained[name].copy_(torch.tensor(tensor))

    def sees_whole_batch(self, name: str) -> bool:
        """Whether each of several processes finds this tensor's whole gradient, and not just its share's."""
        return True

    def losses(self, epoch: int, skip: int) -> Iterator[Tensor]:
        """A loss for each step of an epoch after the first `skip`. The same arguments give the same batches."""
        raise NotImplementedError

    def validate(self) -> Json:
        raise NotImplementedError

    def baseline(self) -> Json:
        """What `validate` gives for the model without training, if that can do the task, and its name as "model"."""
        return {}

    def dump(self, tensors: Tensors, epoch: int) -> bytes:
        """The file that holds these trained tensors."""
        raise NotImplementedError
