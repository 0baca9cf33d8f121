"""The training loop."""

import math
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import torch
from torch import Tensor, nn

from ..common.console import progress, say
from ..common.errors import UserError
from ..model.tensors import snapshot
from .curves import Curves
from .plan import Training
from .recipe import Recipe
from .state import State, out_of_patience

SAVE_EVERY_SECONDS = 120
CHECK_EVERY_STEPS = 20  # reading the loss makes the CPU wait for the GPU
ADAM_STATE = ("step", "exp_avg", "exp_avg_sq")


def rate_factor(step: int, steps: int, warmup: float, decay: str = "cosine") -> float:
    """A linear warm-up, then a `decay` to zero. `step` counts from 0, and no step is wasted at rate zero."""
    rising = round(warmup * steps)
    if step < rising:
        return (step + 1) / rising
    done = (step - rising) / (steps - rising)
    return 1 - done if decay == "linear" else (1 + math.cos(math.pi * done)) / 2


def make_optimizer(
    trained: dict[str, Tensor], training: Training, betas: tuple[float, float] = Recipe.betas
) -> torch.optim.AdamW:
    biases = [p for name, p in trained.items() if name.endswith("bias")]
    others = [p for name, p in trained.items() if not name.endswith("bias")]
    groups = [
        {"params": others, "weight_decay": training.weight_decay},
        {"params": biases, "weight_decay": 0.0},
    ]
    return torch.optim.AdamW(groups, training.lr, betas=betas, eps=1e-6, fused=True)


class Trainer:
    def __init__(
        self, recipe: Recipe, training: Training, folder: Path, state: State, curves: Curves | None = None
    ) -> None:
        self.recipe, self.training, self.folder, self.state = recipe, training, folder, state
        self.world, self.saved, self.terminated = recipe.world, recipe.trained(), False
        self.trained = {name: tensor for name, tensor in self.saved.items() if tensor.requires_grad}
        self.whole = [tensor for name, tensor in self.trained.items() if recipe.sees_whole_batch(name)]
        if not self.trained:
            raise UserError(
                "These settings leave nothing to train. Set lora_rank above 0, or give the method a module."
            )
        self.optimizer = make_optimizer(self.trained, training, recipe.betas)
        self.scaler = recipe.runtime.loss_scaler()
        self.steps = training.epochs * recipe.steps_an_epoch
        self.unread_losses: list[Tensor] = []
        self.curves = curves or Curves()
        self.saved_at = self.counted_at = time.monotonic()
        if state.tensors:
            self._restore()

    def fit(self) -> None:
        state, recipe = self.state, self.recipe
        if not state.history:
            state.baseline = recipe.baseline()
            state.history.append({"epoch": 0, **recipe.validate()})
            state.tensors["best"] = snapshot(self.saved)
            for name, metrics in {"Baseline": state.baseline, "Before training": state.history[0]}.items():
                if metrics:
                    say(f"{name}: {recipe.criterion} {metrics[recipe.criterion]:.1f}.")
        else:
            say(f"Continuing after step {state.step:,} of {self.steps:,}.")
        self._save(publish=True)
        with closing(self.curves), self._stopping_gently():
            if self.world.writes:
                self.curves.open(self.folder, state.step, recipe.plan.name, recipe.plan.settings)
            self.curves.add("val", state.step, state.history[0] if not state.step else {})
            for epoch in range(len(state.history), self.training.epochs + 1):
                if out_of_patience(epoch - 1, state.best_epoch, self.training):
                    say(f"Stopping, as no epoch has beaten epoch {state.best_epoch} in {self.training.patience} tries.")
                    break
                self._train_epoch(epoch)
                self._finish_epoch(epoch)

    def step(self, loss: Tensor) -> None:
        for group in self.optimizer.param_groups:
            group["lr"] = self.training.lr * rate_factor(
                self.state.step, self.steps, self.training.warmup, self.training.decay
            )
        self.scaler.scale(loss).backward()
        self.world.sum_gradients(self.trained.values(), self.whole)
        self.scaler.unscale_(self.optimizer)
        nn.utils.clip_grad_norm_(self.trained.values(), self.training.max_grad_norm)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()
        self.state.step += 1
        self.unread_losses.append(loss.detach())

    def _train_epoch(self, epoch: int) -> None:
        steps = self.recipe.steps_an_epoch
        done = self.state.step - (epoch - 1) * steps
        self.counted_at = time.monotonic()
        with progress(f"Epoch {epoch} of {self.training.epochs}", steps, done) as advance:
            losses = self.recipe.losses(epoch, done)
            for step in range(done, steps):
                torch.manual_seed(hash((self.training.seed, epoch, step)))  # dropout, the same after a resume
                self.step(next(losses))
                advance(1)
                if self.state.step % CHECK_EVERY_STEPS == 0:
                    self._read_losses()
                if self.world.any(self.terminated):
                    self._save()
                    say(f"Told to stop. Saved step {self.state.step:,}; the same command continues from it.")
                    raise SystemExit(128 + signal.SIGTERM)
                if time.monotonic() - self.saved_at > SAVE_EVERY_SECONDS:
                    self._save()
        self._read_losses()

    def _finish_epoch(self, epoch: int) -> None:
        state, recipe = self.state, self.recipe
        loss, seconds = state.epoch_loss / recipe.steps_an_epoch, round(state.epoch_seconds, 2)
        metrics = recipe.validate()
        state.history.append({"epoch": epoch, "loss": loss, "seconds": seconds, **metrics})
        self.curves.add("val", state.step, metrics)
        state.epoch_loss = state.epoch_seconds = 0.0
        state.tensors["last"] = snapshot(self.saved)
        best = state.history[state.best_epoch][recipe.criterion]
        # An epoch must beat every earlier one, and at least equal the untrained start.
        better = metrics[recipe.criterion] > best or (metrics[recipe.criterion] == best and not state.best_epoch)
        if recipe.keeps_last or better or "best" not in state.tensors:
            state.best_epoch, state.tensors["best"] = epoch, state.tensors["last"]
        self._save(publish=True)
        score = f"{recipe.criterion} {metrics[recipe.criterion]:.1f}"
        say(f"Epoch {epoch} of {self.training.epochs}: loss {loss:.3f}, {score}, {seconds:.0f} s.")

    def _read_losses(self) -> None:
        if not self.unread_losses:
            return
        first = self.state.step - len(self.unread_losses) + 1
        for step, loss in enumerate(torch.stack(self.unread_losses).tolist(), first):
            self.state.epoch_loss += loss
            self.curves.add("train", step, {"loss": loss})
        self.unread_losses.clear()
        self.state.epoch_seconds += time.monotonic() - self.counted_at
        self.counted_at = time.monotonic()
        size = nn.utils.get_total_norm(self.trained.values()).item()
        if not math.isfinite(self.state.epoch_loss + size):
            raise UserError(
                f"The loss stopped being finite by step {self.state.step:,}. {self.folder} keeps the last good "
                "epoch's adapter. Train into another --out with a lower --lr."
            )

    @contextmanager
    def _stopping_gently(self) -> Iterator[None]:
        """A scheduler's SIGTERM lets the step under way finish, and be saved."""
        if threading.current_thread() is not threading.main_thread():
            yield
            return
        before = signal.signal(signal.SIGTERM, lambda *_: setattr(self, "terminated", True))
        try:
            yield
        finally:
            signal.signal(signal.SIGTERM, before)

    def _save(self, publish: bool = False) -> None:
        if not self.world.writes:
            return
        self._read_losses()  # so that nothing unchecked is saved
        self.state.tensors["now"], self.state.scaler = snapshot(self.saved), self.scaler.state_dict()
        stepped = {name: self.optimizer.state[p] for name, p in self.trained.items() if p in self.optimizer.state}
        for key in ADAM_STATE:
            self.state.tensors[key] = {name: adam[key].cpu().numpy() for name, adam in stepped.items()}
        self.state.save(self.folder)
        if publish:
            self.state.publish(self.folder, self.recipe.dump)
        self.saved_at = time.monotonic()

    def _restore(self) -> None:
        tensors, device = self.state.tensors, self.recipe.runtime.device
        for name, parameter in self.saved.items():
            parameter.data.copy_(torch.tensor(tensors["now"][name]))
            if name in tensors.get("step", {}):
                self.optimizer.state[parameter] = {k: torch.tensor(tensors[k][name], device=device) for k in ADAM_STATE}
        if self.state.scaler:
            self.scaler.load_state_dict(self.state.scaler)
