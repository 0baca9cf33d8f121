"""Which model and data the options name, and how a cache compares with them."""

from dataclasses import dataclass
from pathlib import Path

from ..common.errors import UserError
from ..common.files import link, through_link
from ..common.formats import Json, digest
from ..dataset.folder import Dataset, Split
from ..manifests.benchmarks import stored_benchmark
from ..model.adapter import Adapter
from ..model.identity import model_fingerprint, moved_to, plain_adapter, same_model
from ..model.run_folder import load_adapter, read_run, shards_of
from ..video.fingerprints import among
from .contents import Cache
from .provenance import data_changes, describe_model, name_model

BANK_SIZE = 2048


@dataclass(frozen=True)
class Source:
    adapter: Adapter
    split: Split
    run: Path | None
    bank: list[str]  # training queries
    bank_is_its_own: bool  # false while the shards that the run trained on are not at hand

    def about(self, cache: Path) -> Json:
        """The fields of `SplitAbout` that say what a cache at this path was made from."""
        prints, home = (
            {"model": model_fingerprint(self.adapter), **self.split.fingerprints()},
            through_link(cache).parent,
        )
        trained, benchmark = _trained_videos(self.adapter, self.run), self.split.dataset.benchmark.name
        return {
            "run": link(self.run, home) if self.run else None,
            "shards": link(self.split.dataset.folder, home),
            "fingerprints": prints | ({"bank": digest(self.bank)} if self.bank else {}),
            **overlap(self.adapter, trained, self.split.contents if trained else [], benchmark),
        }

    def model_changes(self, cache: Cache) -> list[str]:
        if same_model(cache.adapter, self.adapter):
            return []
        return [f"model: {describe_model(cache)} there; {name_model(self.adapter, self.run)} now"]

    def data_changes(self, cache: Cache) -> list[str]:
        bank = self.bank_is_its_own and cache.about.fingerprints.get("bank", digest([])) != digest(self.bank)
        return data_changes(cache, self.split) + ["the training queries are not as they were"] * bank


def find_source(run: Path | None, shards: Path | str | None, split: str, backbone: str | None) -> Source:
    """`run` names an adapter, and its shards unless those are given. `shards` alone means plain CLIP."""
    adapter = moved_to(backbone, load_adapter(run, backbone), run) if run else plain_adapter(backbone)
    return source_of(adapter, run, shards, split)


def source_of(adapter: Adapter, run: Path | None, shards: Path | str | None, split: str) -> Source:
    trained_on = shards_of(run) if run else None
    if (shards := shards or trained_on) is None:
        raise UserError(f"The shards that {run} was trained on cannot be found. Name a dataset with --shards.")
    dataset = Dataset(shards)
    if adapter.spec.frames not in (None, dataset.sampling.frames):
        raise UserError(
            f"{run} takes {adapter.spec.frames} frames a clip, and {dataset.folder} has {dataset.sampling.frames}. "
            f"Pack it with --frames {adapter.spec.frames}."
        )
    data = dataset.split(split)
    bank = training_queries(Dataset(trained_on) if trained_on else dataset, data)
    return Source(adapter, data, run, bank, bank_is_its_own=bool(trained_on or not adapter.origin))


def overlap(adapter: Adapter, trained: list[str] | None, contents: list[str] | None, benchmark: str) -> Json:
    """How many of the videos with these `contents` are among the `trained`, and whether their benchmark has it so."""
    published = bool(stored_benchmark({"benchmark": benchmark}).splits)
    return {
        "trained_on_videos": None if trained is None or contents is None else sum(among(contents, trained)),
        "overlap_is_published": published and adapter.origin.get("benchmarks") in (None, [benchmark]),
    }


def training_queries(trained_on: Dataset, evaluated: Split) -> list[str]:
    """A seeded sample of the training queries, without any of a video that is being evaluated."""
    if "train" not in trained_on.info["splits"]:
        return []
    queries = trained_on.split("train").queries
    texts = queries["text"][~queries["video_id"].isin(evaluated.videos["video_id"])]
    return texts.sample(min(len(texts), BANK_SIZE), random_state=0).tolist()


def _trained_videos(adapter: Adapter, run: Path | None) -> list[str] | None:
    """Their fingerprints, or None if they cannot be known. A run of version 0.1.0 needs its shards for that."""
    if adapter.videos is not None or not adapter.origin:
        return adapter.videos or []
    if not (run and (shards := shards_of(run)) and "train" in (dataset := Dataset(shards)).info["splits"]):
        return None
    train, stored = dataset.split("train"), read_run(run if run.is_dir() else run.parent) or {}
    return train.contents if stored["fingerprints"].get("train frames") == train.fingerprints()["frames"] else None
