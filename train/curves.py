"""TensorBoard curves, where it is installed."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ..common.formats import Json


class Curves:
    writer: Any = None

    def open(self, run: Path, step: int) -> None:
        if find_spec("tensorboard"):
            from torch.utils.tensorboard import SummaryWriter

            # A killed run may have drawn steps past its last save.
            self.writer = SummaryWriter(run / "tensorboard", purge_step=step + 1)

    def add(self, group: str, step: int, values: Json) -> None:
        for name, value in values.items():
            if self.writer and isinstance(value, float):
                self.writer.add_scalar(f"{group}/{name}", value, step)

    def close(self) -> None:
        if self.writer:
            self.writer.close()
