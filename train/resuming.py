"""Start or continue a run in its folder, whatever its recipe."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import asdict
from itertools import count
from pathlib import Path

import torch

from ..common.console import counted, say
from ..common.errors import Damaged, UserError, listing
from ..common.files import claim_folder, exclusive, write_atomic
from ..common.formats import Json, differences
from ..model.run_folder import BEST, FORMAT, INFO, RESUME, read_metrics, read_run
from .curves import Curves
from .loop import Trainer
from .plan import Plan
from .recipe import Recipe
from .state import State, is_finished
from .world import World

FILES, WEIGHTS = "the backbone's files", "the backbone's weights"
EARLIER = "earlier"


def run_in(
    folder: Path,
    plan: Plan,
    about: Json,
    make_recipe: Callable[[], Recipe],
    world: World,
    curves: Curves,
    follows_data: bool,
) -> Path:
    """`about` goes into run.json. Its "fingerprints" must stay the same for a run to continue.

    If they do not and the folder `follows_data`, the run that is there is set aside for a new one.
    """
    info = {"recipe": plan.recipe, "settings": plan.settings, **about}
    with ExitStack() as held:
        state, refusal = None, None
        if world.writes:
            try:
                held.enter_context(exclusive(folder))
                state = _state_to_continue(folder, plan, info, follows_data)
            except UserError as error:
                refusal = error
        state, refusal = world.collect((state, refusal))[0]  # only the first rank needs to see the folder
        if refusal:
            raise refusal
        if state is None:
            say(f"Nothing left to do: {folder} has had its {counted(read_metrics(folder)[-1]['epoch'], 'epoch')}.")
            return folder

        torch.manual_seed(plan.training.seed)
        recipe = make_recipe()
        state.unfold(plan.settings.get("backbone", ""))
        trainer = Trainer(recipe, plan.training, folder, state, curves)
        info["fingerprints"][WEIGHTS] = recipe.weights
        notes = recipe.notes()
        if plan.chosen:
            chosen = ", ".join(f"{name} = {value}" for name, value in plan.chosen.items())
            notes.insert(0, f"For a small collection, prvr chose {chosen}. --preset paper has the paper's settings.")
        for note in notes:
            say(note)
        if world.writes:
            if state.step:
                _refuse(folder, _changes(read_run(folder) or {}, plan, info)[0])
            write_atomic(folder / INFO, FORMAT.dumps(info | {"spec": asdict(recipe.spec), "notes": notes}))
        numbers = sum(tensor.numel() for tensor in trainer.trained.values())
        where = f"{recipe.runtime}" + f", in {world.size} processes" * (world.size > 1)
        say(f"Training {numbers:,} numbers for {counted(trainer.steps, 'step')}, on {where}.")
        trainer.fit()
    return folder


def settings_begun_with(folder: Path) -> Json | None:
    if (folder / RESUME).exists() or (folder / BEST).exists():
        with suppress(Damaged):  # claiming the folder says what is wrong with it
            return (read_run(folder) or {}).get("settings")
    return None


def _state_to_continue(folder: Path, plan: Plan, info: Json, follows_data: bool) -> State | None:
    """None if the run is finished."""
    claim_folder(folder, INFO, FORMAT)
    finished = is_finished(folder, plan.training)
    state = State() if finished else State.load(folder)
    if not state.step and not (folder / BEST).exists():
        (folder / RESUME).unlink(missing_ok=True)  # nothing was trained yet, so any settings may take over
        return State()
    stored = read_run(folder) or {}
    settings, data = _changes(stored, plan, info)
    if data and not settings and follows_data and _places(stored) & _places(info):
        _set_aside(folder, data)
        return State()
    _refuse(folder, settings + data)
    if not (finished or state.step):
        raise UserError(f"{folder} is unfinished or damaged, and has lost its {RESUME}. Choose another --out.")
    return None if finished else state


def _changes(stored: Json, plan: Plan, wanted: Json) -> tuple[list[str], list[str]]:
    """How the wanted run differs from the stored one: in its model and settings, and in its data."""
    if recipe := differences(stored, {"recipe": plan.recipe}):
        return recipe, []
    before, then, now = plan.defaults | stored["settings"], stored["fingerprints"], wanted["fingerprints"]
    settings = dict.fromkeys(before) | plan.settings
    if FILES in then and FILES in now:  # its folder may have moved
        del settings["backbone"]
    backbone = {FILES, WEIGHTS}
    changed = [name for name in sorted(then.keys() | now.keys()) if then.get(name) != now.get(name)]
    other_weights = [name for name in changed if name in backbone and name in then and name in now]
    data = [f"{name}: changed" for name in changed if name not in backbone]
    return differences(before, settings) + [f"{name}: changed" for name in other_weights], data


def _places(info: Json) -> set[str]:
    return set(info.get("shards") or info.get("features") or [])


def _set_aside(folder: Path, changes: list[str]) -> None:
    places = (folder.parent / EARLIER / f"{folder.name}-{number}" for number in count(1))
    kept = next(place for place in places if not place.exists())
    kept.parent.mkdir(exist_ok=True)
    folder.rename(kept)
    folder.mkdir()
    say(f"The data are not those that {folder} was trained on:\n{listing(changes)}")
    say(f"That run is now {kept}, and a new one starts.")


def _refuse(folder: Path, changes: list[str]) -> None:
    if changes:
        raise UserError(
            f"{folder} was trained otherwise:\n{listing(changes)}\nChoose another --out, or delete that folder."
        )
