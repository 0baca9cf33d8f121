"""Training curves: in TensorBoard where it is installed, and in Weights & Biases for those who name a project."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ..common.errors import UserError
from ..common.extras import need
from ..common.formats import Json


class Curves:
    writer: Any = None
    logged: Any = None

    def __init__(self, project: str | None = None) -> None:
        self.project, self.wandb = project, project and need("wandb", "wandb")

    def open(self, run: Path, step: int, name: str | None, settings: Json) -> None:
        if find_spec("tensorboard"):
            from torch.utils.tensorboard import SummaryWriter

            # A killed run may have drawn steps past its last save.
            self.writer = SummaryWriter(run / "tensorboard", purge_step=step + 1)
        if self.project:
            self._open_wandb(self.wandb, run, name, settings)

    def _open_wandb(self, wandb: Any, run: Path, name: str | None, settings: Json) -> None:
        entity, _, project = str(self.project).rpartition("/")
        # Its first files are in the run's folder, so a run that is begun anew there is another one.
        earlier = [path.name.rpartition("-")[2] for path in sorted(run.glob("wandb/*run-*-*"))]
        identity = {"id": earlier[0], "resume": "allow"} if earlier else {}
        try:
            self.logged = wandb.init(
                entity or None, project, dir=run, name=run.name, group=name, config=settings, **identity
            )
        except wandb.Error as error:
            raise UserError(f"Weights & Biases: {error} Run wandb login, or set WANDB_MODE=offline.") from None
        self.logged.define_metric("*", step_metric="step")  # its own count of steps may not go back after a kill

    def add(self, group: str, step: int, values: Json) -> None:
        numbers = {f"{group}/{name}": value for name, value in values.items() if isinstance(value, float)}
        for name, value in numbers.items() if self.writer else ():
            self.writer.add_scalar(name, value, step)
        if self.logged and numbers:
            self.logged.log(numbers | {"step": step})

    def close(self) -> None:
        if self.writer:
            self.writer.close()
        if self.logged:
            self.logged.finish()
