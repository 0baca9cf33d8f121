"""What a run trains on, shards or caches, and what its run.json records of that."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from ..cache.build import CacheOrPath, as_cache
from ..cache.contents import Cache
from ..cache.provenance import linked
from ..common.errors import UserError, listing
from ..common.files import link
from ..common.formats import Json, digest
from ..dataset.folder import Dataset
from ..eval.fitness import fit_to_score
from ..manifests.benchmarks import Benchmark, stored_benchmark
from ..model.adapter import Adapter
from ..video.fingerprints import among

Place = str | Path
Opened = tuple[list[Any], Any, Json]  # what to train on, what to validate on, and the record


@dataclass(frozen=True)
class Data:
    name: str
    sources: list[Any]  # datasets, or the training cache
    benchmark: Benchmark  # of the first
    frames: int
    videos: int  # to train on
    on_caches: bool
    open: Callable[[Path, Adapter | None], Opened]  # given the run's folder, and the run that it starts from


def from_shards(places: Sequence[Place]) -> Data:
    datasets = [Dataset(place) for place in places]
    for dataset in datasets:
        _refuse_unless_trainable(dataset.name, dataset.benchmark)
    name, first = "+".join(dataset.name for dataset in datasets), datasets[0]
    videos = first.info["splits"].get("train", {}).get("videos", 0)
    return Data(name, datasets, first.benchmark, first.sampling.frames, videos, False, partial(_open_shards, datasets))


def from_caches(cache: CacheOrPath, val_cache: CacheOrPath) -> Data:
    train, val = as_cache(cache), fit_to_score(val_cache)
    benchmark = stored_benchmark(vars(train.data))
    _refuse_unless_trainable(train.data.dataset, benchmark)
    return Data(
        train.data.dataset,
        [train],
        benchmark,
        train.clips.times.shape[1],
        len(train.videos),
        True,
        partial(_open_caches, train, val),
    )


def _open_shards(datasets: list[Dataset], folder: Path, base: Adapter | None) -> Opened:
    trains = [dataset.split("train") for dataset in datasets]
    validated = next((dataset for dataset in datasets if "val" in dataset.info["splits"]), datasets[0])
    val, published = validated.split("val"), validated.benchmark.splits
    # A published benchmark may have a video in both of its own splits, and its results then say so.
    trained = [
        content for split in trains if not (published and split.dataset is validated) for content in split.contents
    ]
    if base and not (published and base.origin.get("benchmarks") == [validated.benchmark.name]):
        trained += base.videos or []
    if trained:
        _refuse_shared(validated.folder, val.videos["video_id"][among(val.contents, trained)].tolist())
    fingerprints = {
        f"{split.name} {part}" + f" of source {number}" * (number > 1): value
        for number, split in enumerate([val, *trains])
        for part, value in split.fingerprints().items()
    }
    about = {"shards": link(validated.folder, folder), "validation": val.describe()}
    return trains, val, about | {"trained_on": [split.describe() for split in trains], "fingerprints": fingerprints}


def _open_caches(train: Cache, val: Cache, folder: Path, base: Adapter | None) -> Opened:
    if (train.data.fingerprints["model"], train.clips.embeddings.shape[1:]) != (
        val.data.fingerprints["model"],
        val.clips.embeddings.shape[1:],
    ):
        raise UserError(f"{train.path} and {val.path} differ in model or frames. Build both alike.")
    if train.data.dataset == val.data.dataset and set(train.videos["id"]) & set(val.videos["id"]):
        raise UserError(f"{train.path} and {val.path} share videos. Build the first with --split train.")
    if (
        train.contents
        and val.contents
        and not (train.data.dataset == val.data.dataset and stored_benchmark(vars(val.data)).splits)
    ):
        _refuse_shared(val.path, val.videos["id"][among(val.contents, train.contents)].tolist())
    if base and base.origin.get("features") != train.data.fingerprints["model"]:
        raise UserError(f"The run given as --init was not trained on the features of {train.path}. Choose another.")
    if base and val.contents and base.origin.get("dataset") != val.data.dataset:
        _refuse_shared(val.path, val.videos["id"][among(val.contents, base.videos or [])].tolist())
    about: Json = {
        "features": link(val.path, folder) if val.path else None,
        "features_shards": link(shards, folder) if (shards := linked(val, "shards")) else None,
        "validation": val.data.described(),
        "fingerprints": {
            f"the {name} cache": digest(each.data.fingerprints) for name, each in {"train": train, "val": val}.items()
        },
    }
    return [train], val, about


def _refuse_shared(val: object, videos: list[str]) -> None:
    if videos:
        raise UserError(
            f"These val videos of {val} are also trained on, which would inflate its scores:\n{listing(videos)}\n"
            "Take them out of one side."
        )


def _refuse_unless_trainable(name: str, benchmark: Benchmark) -> None:
    if not benchmark.trainable:
        raise UserError(f"{name} is {benchmark.title}, whose licence forbids training or tuning on it.")
