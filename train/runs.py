"""Start or continue a run in its folder, whatever its recipe."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path

import torch

from ..common.console import say
from ..common.errors import UserError, listing
from ..common.files import claim_folder, exclusive, write_atomic
from ..common.formats import Json, differences
from ..model.run import BEST, FORMAT, INFO, read_run
from .loop import Trainer
from .plan import Plan
from .recipe import Recipe
from .state import RESUME, State, read_metrics
from .world import World


def run_in(folder: Path, plan: Plan, about: Json, make_recipe: Callable[[], Recipe], world: World) -> Path:
    """`about` goes into run.json. Its "fingerprints" must stay the same for a run to continue."""
    info = {"recipe": plan.recipe, "settings": plan.settings, **about}
    with ExitStack() as held:
        state, refusal = None, None
        if world.writes:
            try:
                held.enter_context(exclusive(folder))
                state = _state_to_continue(folder, plan, info)
            except UserError as error:
                refusal = error
        state, refusal = world.collect((state, refusal))[0]  # only the first rank needs to see the folder
        if refusal:
            raise refusal
        if state is None:
            say(f"Nothing left to do: {folder} has had its {plan.training.epochs} epochs.")
            return folder

        torch.manual_seed(plan.training.seed)
        recipe = make_recipe()
        trainer = Trainer(recipe, plan.training, folder, state)
        info["fingerprints"]["the backbone's weights"] = recipe.weights
        if world.writes:
            if state.step:
                _refuse_changes(folder, plan, info)
            write_atomic(folder / INFO, FORMAT.dumps(info | {"spec": asdict(recipe.spec)}))
        count = sum(tensor.numel() for tensor in trainer.trained.values())
        where = f"{recipe.runtime}" + f", in {world.size} processes" * (world.size > 1)
        say(f"Training {count:,} numbers for {trainer.steps:,} steps, on {where}.")
        trainer.fit()
    return folder


def _state_to_continue(folder: Path, plan: Plan, info: Json) -> State | None:
    """None if the run is finished."""
    claim_folder(folder, INFO)
    state = State.load(folder)
    if not state.step and not (folder / BEST).exists():
        (folder / RESUME).unlink(missing_ok=True)  # nothing was trained yet, so any settings may take over
        return State()
    _refuse_changes(folder, plan, info)
    if (folder / BEST).exists() and any(line.get("epoch") == plan.training.epochs for line in read_metrics(folder)):
        return None
    if not state.step:
        raise UserError(f"{folder} has lost its {RESUME}, so it cannot continue. Choose another --out.")
    return state


def _refuse_changes(folder: Path, plan: Plan, wanted: Json) -> None:
    stored = read_run(folder) or {}
    changed = differences(stored, {"recipe": plan.recipe})
    if not changed:
        before = plan.defaults | stored["settings"]
        changed = differences(before, dict.fromkeys(before) | plan.settings)
        names = stored["fingerprints"].keys() - {"the backbone's weights"} | wanted["fingerprints"].keys()
        changed += [
            f"{n}: changed" for n in sorted(names) if stored["fingerprints"].get(n) != wanted["fingerprints"].get(n)
        ]
    if changed:
        raise UserError(
            f"{folder} was trained otherwise:\n{listing(changed)}\nChoose another --out, or delete that folder."
        )
