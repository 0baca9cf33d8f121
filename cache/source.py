"""Which model and data the options name, and how a cache compares with them."""

from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter

from ..common.errors import UserError
from ..common.files import follow, link
from ..common.formats import Json, differences, digest
from ..model.adapter import Adapter
from ..model.run import load_adapter, shards_of
from ..model.spec import DEFAULT_BACKBONE, ModelSpec, plain_clip
from ..prep.dataset import Dataset, Split, coverage
from .contents import Cache

BANK_SIZE = 2048


@dataclass(frozen=True)
class Source:
    adapter: Adapter
    split: Split
    run: Path | None
    bank: list[str]  # training queries

    def about(self, cache: Path) -> Json:
        """What a cache at this path records of its source."""
        fingerprints = {"model": model_fingerprint(self.adapter), **self.split.fingerprints()}
        return {
            **self.split.describe(),
            "run": link(self.run, cache.parent) if self.run else None,
            "shards": link(self.split.dataset.folder, cache.parent),
            "fingerprints": fingerprints | ({"bank": digest(self.bank)} if self.bank else {}),
        }

    def differences(self, cache: Cache) -> list[str]:
        stored, wanted = cache.about, self.about(cache.path or Path())
        found = differences(stored, {name: wanted[name] for name in ("split", "protocol", "expected_videos")})
        changed = {name for name, value in wanted["fingerprints"].items() if stored["fingerprints"].get(name) != value}
        if "model" in changed:
            found.append(f"model: {describe_model(cache)} there; {name_model(self.adapter, self.run)} now")
        for name in sorted(changed - {"model"}):
            found.append(f"{name}: not as in {self.split.dataset.folder} now")
        return found


def find_source(run: Path | None, shards: Path | str | None, split: str, backbone: str | None) -> Source:
    """`run` names an adapter, and its shards unless those are given. `shards` alone means plain CLIP."""
    if run is None:
        assert shards is not None
        data, adapter = Dataset(shards).split(split), Adapter(plain_clip(canonical(backbone or DEFAULT_BACKBONE)))
        return Source(adapter, data, None, _bank(data.dataset, data))
    adapter, trained_on = load_adapter(run, backbone), shards_of(run)
    if backbone and canonical(backbone) != adapter.spec.backbone:
        raise UserError(f"{run} was trained on {adapter.spec.backbone}, not {backbone}. Leave out --backbone.")
    if (shards := shards or trained_on) is None:
        raise UserError(f"The shards that {run} was trained on cannot be found. Name a dataset with --shards.")
    dataset = Dataset(shards)
    if adapter.spec.frames not in (None, dataset.sampling.frames):
        raise UserError(
            f"{run} takes {adapter.spec.frames} frames a clip, and {dataset.folder} has {dataset.sampling.frames}. "
            f"Pack it with --frames {adapter.spec.frames}."
        )
    data = dataset.split(split)
    return Source(adapter, data, run, _bank(Dataset(trained_on or shards), data))


def _bank(trained_on: Dataset, evaluated: Split) -> list[str]:
    """A seeded sample of the training queries, without any of a video that is being evaluated."""
    if "train" not in trained_on.info["splits"]:
        return []
    queries = trained_on.split("train").queries
    texts = queries["text"][~queries["video_id"].isin(evaluated.videos["video_id"])]
    return texts.sample(min(len(texts), BANK_SIZE), random_state=0).tolist()


def canonical(backbone: str) -> str:
    from ..model.backbone import resolve_backbone  # imports torch, which reading a cache does without

    return resolve_backbone(backbone)


def model_fingerprint(adapter: Adapter) -> str:
    # Settings at their defaults are left out, so that adding one does not make every cache stale.
    spec = TypeAdapter(ModelSpec).dump_python(adapter.spec, mode="json", exclude_defaults=True)
    return digest(spec, adapter.fingerprint())


def linked(cache: Cache, name: str) -> Path | str | None:
    """The "run" or "shards" that a cache was made from, which may be gone."""
    ways = cache.about.get(name)
    return follow(ways, cache.path.parent) if ways and cache.path else None


def run_of(cache: Cache) -> Path | None:
    run = linked(cache, "run")
    return Path(run) if run else None


def name_model(adapter: Adapter, run: Path | None) -> str:
    if run is None:
        return f"plain CLIP {adapter.spec.backbone}"
    return f"{run}, epoch {adapter.epoch} of {adapter.origin['epochs']}" if adapter.epoch else str(run)


def describe_model(cache: Cache) -> str:
    run = run_of(cache)
    name = name_model(cache.adapter, run)
    if run is None:
        return name
    try:
        current = load_adapter(run, cache.adapter.spec.backbone)
    except UserError:
        return f"{name} (the run is not at hand)"
    if current.fingerprint() != cache.adapter.fingerprint():
        now = f"moved on to epoch {current.epoch}" if current.epoch else "changed"
        return f"{name} (the run has {now}; --overwrite catches up)"
    return name


def provenance(cache: Cache) -> Json:
    """What every result says of itself."""
    about = cache.about
    described = {name: about[name] for name in ("dataset", "split", "protocol")}
    return {"model": describe_model(cache), **described, "coverage": coverage(about)}


def cache_info(cache: Cache) -> Json:
    clips, frames, width = cache.clips.embeddings.shape
    return {
        "cache": str(cache.path),
        **provenance(cache),
        "backbone": cache.adapter.spec.backbone,
        "precision": cache.about["precision"],
        "score": str(cache.scoring),
        "videos": len(cache.videos),
        "clips": clips,
        "frames": frames,
        "width": width,
        "queries": len(cache.queries.table),
        "queries_cut": cache.about["queries_cut"],
        "bank": len(cache.bank),
    }
