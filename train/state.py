"""All that continuing a run takes, in one file. The run's other files are derived from it."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from ..common.errors import Damaged
from ..common.files import write_atomic
from ..common.formats import Format, Json
from ..model.migration import unfolded
from ..model.run_folder import BEST, LAST, METRICS, RESUME, read_metrics
from ..model.tensors import Tensors, dump_tensors, load_tensors, read_tensors
from .plan import Training

FORMAT = Format(
    "prvr resume state", 2, remedy="Delete it. A finished run does not need it, and another must start again."
)


@dataclass
class State:
    step: int = 0
    epoch_loss: float = 0.0  # summed over the steps of the epoch under way
    epoch_seconds: float = 0.0
    best_epoch: int = 0
    baseline: Json = field(default_factory=dict)
    history: list[Json] = field(default_factory=list)  # by epoch, from 0: the untrained start
    scaler: Json = field(default_factory=dict)
    folded: bool = False  # whether its tensors are in the units of version 1
    # "now", "best" and "last" are trained tensors; the other groups are the optimiser's.
    tensors: dict[str, Tensors] = field(default_factory=dict)

    @staticmethod
    def load(folder: Path) -> State:
        path = folder / RESUME
        if not path.exists():
            return State()
        header, tensors = load_tensors(FORMAT, path.read_bytes(), path)
        state = State(**{name: value for name, value in header.items() if name in State.__annotations__})
        state.folded = header.get("folded", True)
        for key, tensor in tensors.items():
            group, _, name = key.partition("/")
            state.tensors.setdefault(group, {})[name] = tensor
        return state

    def unfold(self, backbone: str) -> None:
        if self.folded:
            powers = {"step": 0, "exp_avg": -1, "exp_avg_sq": -2}
            self.tensors = {
                group: unfolded(each, backbone, powers.get(group, 1)) for group, each in self.tensors.items()
            }
        self.folded = False

    def save(self, folder: Path) -> None:
        header = {name: value for name, value in vars(self).items() if name != "tensors"}
        flat = {f"{group}/{name}": x for group, tensors in self.tensors.items() for name, x in tensors.items()}
        write_atomic(folder / RESUME, dump_tensors(FORMAT, header, flat))

    def publish(self, folder: Path, dump: Callable[[Tensors, int], bytes]) -> None:
        """Write the adapters and the metrics. After a kill, doing it again mends whatever was behind."""
        if len(self.history) > 1:
            write_atomic(folder / BEST, dump(self.tensors["best"], self.best_epoch))
            write_atomic(folder / LAST, dump(self.tensors["last"], len(self.history) - 1))
        lines = [{"model": "plain CLIP", **self.baseline}] if self.baseline else []
        lines += [line | {"best": len(self.history) > 1 and line["epoch"] == self.best_epoch} for line in self.history]
        write_atomic(folder / METRICS, "".join(json.dumps(line) + "\n" for line in lines))


def out_of_patience(epochs_done: int, best_epoch: int, training: Training) -> bool:
    return training.patience is not None and epochs_done - best_epoch >= training.patience


def is_finished(folder: Path, training: Training) -> bool:
    """If any of its files is behind or damaged, continuing writes them again."""
    try:
        for name in (BEST, LAST):
            if name == BEST or (folder / name).exists():
                read_tensors((folder / name).read_bytes(), folder / name)
        epochs = {line.get("epoch", 0): line.get("best") for line in read_metrics(folder)}
        done, best = max(epochs, default=0), next((epoch for epoch, is_best in epochs.items() if is_best), 0)
        return done == training.epochs or out_of_patience(done, best, training)
    except Damaged, FileNotFoundError:
        return False
