"""Encode batches of clips on a Ray cluster: a GPU a task where it has any, else a node's cores."""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from ..common.cluster import RETRIES, as_finished, connected
from ..common.errors import UserError
from ..dataset.folder import Dataset, Split
from ..model.adapter import Adapter
from ..model.clip import VideoCLIP
from ..model.own_method import PREFIX, load_method
from ..model.runtime import pick_runtime
from .contents import Clips
from .derived import clips_through
from .encode import encode_clips

BATCHES_A_TASK = {"GPU": 16, "CPU": 1}  # a GPU needs several, to decode one while it encodes another


def encode_on_cluster(
    address: str, adapter: Adapter, split: Split, precision: str, batches: dict[str, np.ndarray], device: str | None
) -> Iterator[tuple[str, Clips]]:
    """A user's method is applied here, so that the nodes need none of their code."""
    method, folder = load_method(adapter.spec, adapter.tensors), split.dataset.folder
    tensors = {name: tensor for name, tensor in adapter.tensors.items() if not name.startswith(PREFIX)}
    adapter = replace(adapter, spec=replace(adapter.spec, method=None), tensors=tensors)
    place = str(folder.resolve()) if isinstance(folder, Path) else folder
    with connected(address) as ray:
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
        kind = "GPU" if device != "cpu" and any("GPU" in node for node in nodes) else "CPU"
        cores = int(
            min((node["CPU"] // (node["GPU"] if kind == "GPU" else 1) for node in nodes if kind in node), default=1)
        )
        # Workers stay alive between tasks, and so keep their model.
        task = ray.remote(num_cpus=max(1, cores), num_gpus=int(kind == "GPU"), max_calls=0, max_retries=RETRIES)(
            _encode
        )
        frames = sum(map(len, batches.values())) * split.dataset.sampling.frames // max(1, len(nodes))
        job = ray.put(
            (
                adapter.dumps(),
                "cpu" if kind == "CPU" else None,
                precision,
                frames,
                place,
                split.name,
                split.fingerprints()["frames"],
            )
        )
        names, size = list(batches), BATCHES_A_TASK[kind]
        groups = (names[start : start + size] for start in range(0, len(names), size))
        for group, done in as_finished(ray, lambda some: task.remote(job, [batches[n] for n in some]), groups, kind):
            try:
                encoded = ray.get(done)
            except ray.exceptions.RayError as error:
                cause = getattr(error, "cause", None) or "its workers kept dying"
                raise UserError(f"On a Ray node: {cause} Every node needs the shards and weights.") from None
            for name, part in zip(group, encoded):
                yield name, part if method is None else Clips.joined(list(clips_through(method, part)))


def _encode(job: tuple[Any, ...], batches: list[np.ndarray]) -> list[Clips]:
    return list(encode_clips(*_ready(*job), batches))


@lru_cache(maxsize=1)
def _ready(
    adapter: bytes, device: str | None, precision: str, frames: int, place: str, name: str, fingerprint: str
) -> tuple[VideoCLIP, Split]:
    split = Dataset(place).split(name)
    if split.fingerprints()["frames"] != fingerprint:
        raise UserError(f"{place} holds other shards there.")
    model = Adapter.loads(adapter, Path("the adapter")).build().place(pick_runtime(device, precision))
    model.runtime.compile_if_worthwhile(model.image, frames)
    return model, split
