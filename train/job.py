"""`train`: from a dataset folder to a run folder."""

from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

import torch

from ..common.console import say
from ..common.errors import UserError, listing
from ..common.files import claim_folder, exclusive, link, write_atomic
from ..common.formats import Json, differences
from ..common.settings import checked
from ..model.flops import describe_flops
from ..model.losses import Loss, ita_loss
from ..model.run import BEST, FORMAT, INFO, RUNS, read_run
from ..model.runtime import pick_runtime
from ..prep.dataset import Dataset
from .ita import ITARecipe
from .loop import Trainer
from .plan import Plan, make_plan
from .state import RESUME, State, read_metrics


def train(
    shards: str | Path,
    out: str | Path | None = None,
    *,
    loss: Loss | None = None,
    device: str | None = None,
    precision: str | None = None,
    **settings: Any,
) -> Path:
    """Train or continue the run at `out` (runs/NAME), and return its path. docs/training.md lists `settings`."""
    dataset = Dataset(shards)
    folder = Path(out or RUNS / dataset.name)
    plan = make_plan(dataset, settings, loss)
    spec, training = plan.spec, plan.training
    splits = dataset.split("train"), dataset.split("val")
    runtime = pick_runtime(device, precision)
    info = {
        **asdict(plan),
        "shards": link(dataset.folder, folder),
        "validation": splits[1].describe(),
        "fingerprints": {f"{s.name} {part}": value for s in splits for part, value in s.fingerprints().items()},
    }

    with exclusive(folder):
        claim_folder(folder, INFO)
        state = State.load(folder)
        if state.step or (folder / BEST).exists():
            _refuse_changes(folder, info)
        else:
            state = State()  # nothing was trained yet, so any settings may take over
            (folder / RESUME).unlink(missing_ok=True)
        if len(read_metrics(folder)) == training.epochs + 2 and (folder / BEST).exists():
            say(f"Nothing left to do: {folder} has had its {training.epochs} epochs.")
            return folder
        if not state.step and (folder / BEST).exists():
            raise UserError(f"{folder} has lost its {RESUME}, so it cannot continue. Choose another --out.")
        torch.manual_seed(training.seed)
        recipe = ITARecipe(plan, *splits, runtime, loss or ita_loss)
        trainer = Trainer(recipe, training, folder, state)
        info["fingerprints"]["backbone weights"] = recipe.model.weights
        if state.step:
            _refuse_changes(folder, info)
        write_atomic(folder / INFO, FORMAT.dumps(info))
        count = sum(tensor.numel() for tensor in trainer.trained.values())
        say(f"Training {count:,} numbers of {spec.backbone} for {trainer.steps:,} steps, on {runtime}.")
        say(describe_flops(recipe.model))
        trainer.fit()
    return folder


def _refuse_changes(folder: Path, wanted: Json) -> None:
    stored = read_run(folder) or {}
    plans = [checked(Plan, {each.name: info[each.name] for each in fields(Plan)}) for info in (stored, wanted)]
    changed = differences(*(plan.settings() for plan in plans))
    changed += [
        f"{name}: changed" for name, now in wanted["fingerprints"].items() if stored["fingerprints"][name] != now
    ]
    if changed:
        raise UserError(
            f"{folder} was trained otherwise:\n{listing(changed)}\nChoose another --out, or delete that folder."
        )
