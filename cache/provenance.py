"""What a cache says of itself, and whether its run, its backbone and its shards have changed since."""

from pathlib import Path

from ..common.backbones import IMPORTED
from ..common.errors import UserError
from ..common.files import follow, through_link
from ..common.formats import Json, differences
from ..common.remote import on_hub
from ..dataset.folder import INFO, Dataset, Split, coverage
from ..model.adapter import Adapter
from ..model.identity import has_weights_of
from ..model.run_folder import load_adapter
from .contents import Cache


def linked(cache: Cache, name: str) -> Path | str | None:
    """The "run", "shards" or "features" that a cache was made from, which may be gone."""
    ways = getattr(cache.about, name, None)
    return follow(ways, through_link(cache.path).parent) if ways and cache.path else None


def run_of(cache: Cache) -> Path | None:
    run = linked(cache, "run")
    return Path(run) if run else None


def adapter_now(cache: Cache) -> Adapter | None:
    """The best adapter of the cache's run, if that is at hand."""
    if on_hub(run_of(cache)):  # a cache keeps what it was given, and asks no server
        return cache.adapter
    try:
        return load_adapter(run, cache.adapter.spec.backbone) if (run := run_of(cache)) else None
    except UserError:
        return None


def split_now(cache: Cache) -> Split | None:
    """The split that the cache was made from as it is today, if its shards are on this machine."""
    shards = linked(cache, "shards")
    at_hand = isinstance(shards, Path) and (shards / INFO).exists()
    return Dataset(shards, cache.data.imported).split(cache.data.split) if shards and at_hand else None


def data_changes(cache: Cache, split: Split) -> list[str]:
    if cache.data.imported:
        return ["text"] * (cache.about.fingerprints["text"] != split.fingerprints()["text"])
    described = {name: value for name, value in split.describe().items() if name != "dataset"}
    stored = cache.about.fingerprints
    changed = [name for name, value in split.fingerprints().items() if stored.get(name) != value]
    extras = {"saliency": (split.queries, cache.queries.table), "other_captions": (split.videos, cache.videos)}
    changed += [name for name, (now, then) in extras.items() if name in now and name not in then]
    return differences(vars(cache.data), described) + [
        f"{name}: not as in {split.dataset.folder} now" for name in changed
    ]


def staleness(cache: Cache) -> str | None:
    try:
        if not ((split := split_now(cache)) and data_changes(cache, split)):
            return None
    except UserError as error:
        return f"These may be OLD data: the shards cannot be compared with the cache. {error}"
    command = "import" if cache.data.imported else "build"
    return f"These are OLD data: {split.dataset.folder} has changed since. prvr-cache {command} catches up."


def name_model(adapter: Adapter, run: Path | None) -> str:
    if run is None and adapter.spec.backbone.startswith(IMPORTED):
        return f"imported features: {adapter.spec.backbone.removeprefix(IMPORTED)}"
    if run is None:
        backbone = adapter.spec.backbone
        return f"plain CLIP {backbone}" if backbone.endswith(":openai") else f"plain {backbone}"
    if adapter.epoch == 0:
        return f"{run}, as it started, which no epoch beat"
    return f"{run}, epoch {adapter.epoch} of {adapter.origin['epochs']}" if adapter.epoch else str(run)


def describe_model(cache: Cache) -> str:
    if cache.lines is not None:
        return f"timed text, by {cache.data.sentences}"
    run, current = run_of(cache), adapter_now(cache)
    name = name_model(cache.adapter, run)
    if run and current is None:
        return f"{name} (the run is not at hand)"
    if current and current.fingerprint() != cache.adapter.fingerprint():
        now = f"moved on to epoch {current.epoch}" if current.epoch else "changed"
        return f"{name} (the run has {now}; --overwrite catches up)"
    if method := cache.adapter.spec.method:
        from ..model.own_method import code_has_changed  # needs torch

        if code_has_changed(method):
            return f"{name} (the code of {method.name} has changed since it was trained)"
    if not has_weights_of(cache.adapter.spec.backbone, cache.adapter):
        return f"{name} (its backbone's folder has other weights now{'' if run else '; --overwrite catches up'})"
    return name


def caveats(cache: Cache) -> list[str]:
    """What a reader must know before trusting a figure of this cache."""
    about, origin, notes = cache.data, cache.adapter.origin, [staleness(cache), cache.data.picture_mismatch]
    if seen := about.trained_on_videos:
        notes.append(f"The model was trained on {seen:,} of these videos.")
    elif about.trained_on_videos is None:
        notes.append("This run does not record its training videos, so it may have been trained on some of these.")
    if origin.get("picked_on") == about.dataset and about.split == "val":
        notes.append("The epoch was picked on this split, so other videos will score a little lower.")
    return list(filter(None, notes))


def provenance(cache: Cache) -> Json:
    """What every result says of itself."""
    described = {name: getattr(cache.data, name) for name in ("dataset", "split", "protocol")}
    return {
        "model": describe_model(cache),
        **described,
        "coverage": coverage(cache.data.described()),
        "notes": caveats(cache),
    }
