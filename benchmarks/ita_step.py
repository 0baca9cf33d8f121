"""ITA's training step and encoding beside the authors' way, and the commands beside that bare step."""

import gc
from collections.abc import Iterator
from itertools import cycle

import numpy as np
import open_clip
import torch

from prvr.cache.encode import embed_frames
from prvr.model import pick_runtime
from prvr.model.run_folder import read_metrics
from prvr.prep import Dataset, stream
from prvr.train import Setup
from prvr.train.data import from_shards
from prvr.train.job import plan_for
from prvr.train.loop import Trainer
from prvr.train.recipes.ita import ITA
from prvr.train.state import State
from prvr.train.world import World

from .authors_way import TOKENS, AuthorsModel, normalised
from .inputs import Inputs
from .measure import Row, command, peer_autocast, peer_precision, timed

GPU = torch.cuda.is_available()
# The authors' way needs 1 GB a video in fp32, so a CPU gets a smaller batch.
# On a GPU, the run is just long enough to be compiled.
BATCH, TRAIN, VAL, EPOCHS, REPEATS = (48, 2400, 96, 8, 21) if GPU else (8, 32, 16, 2, 3)


def run(inputs: Inputs) -> Iterator[Row]:
    backbone, shards = inputs.backbone(), inputs.shards(TRAIN, VAL)
    shape = f"{BATCH} x 32 frames"
    their_step, their_encoding = _authors(backbone, Dataset(shards))
    step, encoding, memory = _ours(backbone, Dataset(shards), inputs)
    gc.collect()
    torch.cuda.empty_cache()  # for the commands below
    peer = f"the authors' way, {peer_precision()}"
    yield Row(f"Training step, {shape}, {5 * BATCH} queries", step, peer, their_step, memory)
    yield Row(f"Encoding {shape}", encoding, peer, their_encoding)

    out = inputs.scratch("ita")
    options = ["--backbone", backbone, "--epochs", EPOCHS, "--batch-size", BATCH]
    command("prvr-train", "--shards", shards, "--out", out / "run", *options)
    last_epoch = read_metrics(out / "run")[-1]["seconds"] / (TRAIN / BATCH)
    yield Row("prvr-train, a step from shards", last_epoch, "its own bare step", step)
    seconds, _ = command("prvr-cache", "build", "--run", out / "run", "--split", "train", "--cache", out / "feats.h5")
    note = f"{TRAIN / seconds:.1f} videos/s with the start; the bare encoder does {BATCH / encoding:.1f}"
    yield Row(f"prvr-cache build, {TRAIN} videos", seconds, note=note)


def _ours(backbone: str, dataset: Dataset, inputs: Inputs) -> tuple[float, float, str]:
    runtime, split = pick_runtime(), dataset.split("train")
    plan = plan_for(from_shards([dataset.folder]), {"backbone": backbone, "batch_size": BATCH, "epochs": EPOCHS}).plan
    recipe = ITA(Setup(plan, [split], dataset.split("val"), runtime, World()))
    trainer = Trainer(recipe, plan.training, inputs.scratch("ita"), State())
    batches = cycle(list(stream(split, np.arange(4 * BATCH).reshape(4, -1), allocate=runtime.allocate)))
    if GPU:
        torch.cuda.reset_peak_memory_stats()
    step = timed(
        lambda: trainer.step(recipe.loss((batch := next(batches)).clips, batch)), REPEATS, warm_ups=4 if GPU else 1
    )
    memory = f"{torch.cuda.max_memory_allocated() / 2**30:.1f} GiB" if GPU else runtime.precision
    encoding = timed(lambda: embed_frames(recipe.model, next(batches).frames), REPEATS, warm_ups=1)
    return step, encoding, memory


def _authors(backbone: str, dataset: Dataset) -> tuple[float, float]:
    device, split = "cuda" if GPU else "cpu", dataset.split("train")
    model = AuthorsModel(backbone, frames=32).to(device)
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer, scaler = torch.optim.AdamW(trained, 2e-4), torch.GradScaler(device, enabled=GPU)
    pixels = normalised(torch.from_numpy(next(stream(split, [np.arange(BATCH)])).frames))
    pixels = pixels.pin_memory() if GPU else pixels
    tokens = open_clip.tokenize(split.queries["text"].tolist()[: 5 * BATCH], TOKENS)
    query_video = torch.arange(BATCH).repeat_interleave(5)

    def step() -> None:
        with peer_autocast():
            loss = model.loss(pixels.to(device), tokens.to(device), query_video.to(device))
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        torch.nn.utils.clip_grad_norm_(trained, 1.0)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()

    def encode() -> None:
        with torch.no_grad(), peer_autocast():
            model.encode_frames(pixels.to(device)).cpu()

    repeats = REPEATS if GPU else 1
    return timed(step, repeats, warm_ups=3 if GPU else 1), timed(encode, repeats, warm_ups=GPU)
