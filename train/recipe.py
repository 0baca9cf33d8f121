"""What the loop needs of a method."""

from collections.abc import Iterator
from typing import Protocol

from torch import Tensor, nn

from ..common.formats import Json
from ..model.adapter import Tensors
from ..model.runtime import Runtime


class Recipe(Protocol):
    runtime: Runtime
    steps_an_epoch: int
    criterion: str  # the validation metric that picks the best epoch

    def trained(self) -> dict[str, nn.Parameter]: ...

    def losses(self, epoch: int, skip: int) -> Iterator[Tensor]:
        """A loss for each step of an epoch after the first `skip`. The same arguments give the same batches."""
        ...

    def validate(self) -> Json: ...

    def baseline(self) -> Json:
        """What `validate` gives for plain CLIP."""
        ...

    def dump(self, tensors: Tensors, epoch: int) -> bytes:
        """The file that holds these trained tensors."""
        ...
