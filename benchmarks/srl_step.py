"""SRL-CLIP's training step beside a plain version, which encodes every prompt and negative anew, padded to 77."""

import json
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import open_clip
import torch
from torch import nn
from torch.nn import functional as F

from prvr.dataset.loader import Batch
from prvr.model import pick_runtime
from prvr.model.contextualizer import Contextualizer
from prvr.model.losses import event_loss
from prvr.prep import Dataset, prepare, stream
from prvr.train import Setup
from prvr.train.data import from_shards
from prvr.train.job import plan_for
from prvr.train.loop import Trainer
from prvr.train.recipes.srl import SRLCLIP
from prvr.train.recipes.srl_prompts import EventSource
from prvr.train.state import State
from prvr.train.world import World

from .authors_way import normalised
from .inputs import Inputs
from .measure import Row, peer_autocast, peer_precision, timed

GPU = torch.cuda.is_available()
BATCH, REPEATS = (20, 11) if GPU else (4, 1)
EPOCHS, RANK = 40, 64


def run(inputs: Inputs) -> Iterator[Row]:
    backbone = inputs.backbone()
    dataset = Dataset(inputs.made(f"events-{BATCH}", lambda path: _write_events(inputs, path)))
    plan = plan_for(from_shards([dataset.folder]), {"backbone": backbone, "batch_size": BATCH}).plan
    recipe = SRLCLIP(Setup(plan, [dataset.split("train")], dataset.split("val"), pick_runtime(), World()))
    recipe.runtime.compile_if_worthwhile(recipe.model.image, 2 * EPOCHS * 23_626 * 20)  # as on VidSitu
    trainer, (source,), epochs = Trainer(recipe, plan.training, Path(), State()), recipe.sources, count(1)
    trainer.steps = 10_000
    batch = next(stream(source.split, [source.clips], allocate=recipe.runtime.allocate))

    def step(first_epoch: bool) -> None:
        if first_epoch:
            source._encoded.clear()
        trainer.step(recipe.loss(source, batch.clips, batch, next(epochs)))

    later = timed(lambda: step(first_epoch=False), REPEATS, warm_ups=3 if GPU else 1)
    first = timed(lambda: step(first_epoch=True), REPEATS)
    memory = f"; {torch.cuda.max_memory_allocated() / 2**30:.1f} GiB" if GPU else ""
    yield Row(
        f"SRL-CLIP step, {BATCH} videos, mean of {EPOCHS} epochs",
        (first + (EPOCHS - 1) * later) / EPOCHS,
        f"plain, {peer_precision()}",
        _plain_step(backbone, source, batch),
        f"{first:.3g} s in the first epoch, which encodes the prompts{memory}",
    )


class QKVLoRA(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.a, self.b = (
            nn.Parameter(torch.randn(3, RANK, width) / width**0.5),
            nn.Parameter(torch.zeros(3, width, RANK)),
        )

    def forward(self, weight: torch.Tensor) -> torch.Tensor:
        return weight + (self.b @ self.a).flatten(0, 1)


def _plain_step(backbone: str, source: EventSource, batch: Batch) -> float:
    device, random = "cuda" if GPU else "cpu", np.random.default_rng(0)
    clip: Any = open_clip.create_model(backbone).requires_grad_(False)
    for block in clip.visual.transformer.resblocks:
        nn.utils.parametrize.register_parametrization(block.attn, "in_proj_weight", QKVLoRA(block.ln_1.weight.numel()))
    clip.contextualizer = Contextualizer(clip.visual.proj.shape[1], 6, 4)
    trained = [parameter for parameter in clip.to(device).parameters() if parameter.requires_grad]
    optimizer, scaler = torch.optim.AdamW(trained, 1e-6), torch.GradScaler(device, enabled=GPU)
    # Tokenising and normalising are left out of the time, as a loader's workers would do them.
    pixels = normalised(torch.from_numpy(batch.frames)).flatten(0, 1)
    pixels = pixels.pin_memory() if GPU else pixels
    tokens = open_clip.tokenize([x.template() for e in source.events for x in (e, *source.swapper.swap(e, 4, random))])

    def step() -> None:
        with peer_autocast():
            with torch.no_grad():
                texts = clip.encode_text(tokens.to(device), normalize=True).unflatten(0, (-1, 5))
            frames = clip.encode_image(pixels.to(device)).unflatten(0, (BATCH, 5, 4))
            events, videos = clip.contextualizer(frames, torch.ones(BATCH, 5, dtype=torch.bool, device=device))
            real, wholes = texts[:, 1:, 0].isfinite(), F.normalize(texts[:, 0].unflatten(0, (BATCH, 5)).mean(1), dim=-1)
            views = [F.normalize(x, dim=-1) for x in (frames.mean(2), events, frames.mean((1, 2)), videos)]
            terms = [event_loss(x.flatten(0, 1), texts[:, 0], 100, None, texts[:, 1:], real) for x in views[:2]]
            terms += [0.25 * event_loss(x, wholes, 100) for x in views[2:]]
        scaler.scale(torch.stack(terms).sum()).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()

    return timed(step, REPEATS, warm_ups=3 if GPU else 1)


def _write_events(inputs: Inputs, path: Path) -> None:
    """With prompts of about 43 tokens, the median of VidSitu's."""
    raw, random, rows = path.with_name("raw"), np.random.default_rng(0), []
    raw.mkdir()
    words = ["man", "woman", "in", "a", "black", "blue", "shirt", "with", "short", "hair", "car", "room"]
    verbs = ["walk", "talk", "look", "drive", "jump", "throw", "catch", "open", "read", "kick", "push", "pull"]
    for video in range(BATCH + 1):
        (raw / f"{video}.mp4").symlink_to(inputs.stand_in(video // BATCH))
        for start in range(0, 10, 2):
            verb = str(random.choice(verbs))
            roles = {name: " ".join(random.choice(words, 5)) for name in (f"{verb}er", "target", "manner", "scene")}
            split = "train" if video < BATCH else "val"
            rows.append(
                {"video": video, "start": start, "end": start + 2, "verb": verb, "roles": roles, "split": split}
            )
    (raw / "events.json").write_text(json.dumps(rows))
    prepare("custom", path.parent, name=path.name, videos=raw, annotations=raw / "events.json")
