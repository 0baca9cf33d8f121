"""`build_cache`: the cache that the options name, built if it is not there and brought up to date if it is."""

from contextlib import suppress
from pathlib import Path

from ..common.backbones import resolve_backbone
from ..common.console import say
from ..common.errors import UserError, listing
from ..common.files import exclusive
from ..common.formats import differences
from ..common.remote import on_hub
from ..dataset.folder import Dataset
from ..model.identity import has_weights_of, model_fingerprint, moved_to
from ..model.run_folder import features_of, load_adapter, only_run
from .contents import Cache
from .file import open_cache
from .provenance import adapter_now, data_changes, linked, run_of, split_now
from .source import Source, find_source, source_of

CacheOrPath = Cache | str | Path


def as_cache(source: CacheOrPath) -> Cache:
    """A path is opened as the commands open it, so that it follows its shards."""
    return source if isinstance(source, Cache) else build_cache(open_cache(source).path or source)


def build_cache(
    cache: str | Path = "feats.h5",
    *,
    run: str | Path | None = None,
    shards: str | Path | None = None,
    features: str | Path | None = None,
    split: str | None = None,
    backbone: str | None = None,
    overwrite: bool = False,
    device: str | None = None,
    precision: str | None = None,
    ray: str | None = None,
) -> Cache:
    """Open the cache, after building it if need be. The options are `prvr-cache build`'s."""
    path, run = Path(cache), Path(run) if run else None
    old = open_cache(path) if path.exists() else None
    if old and old.library and (run or shards or overwrite):
        raise UserError(f"{path} is a search library. Name another --cache, or update it with prvr-search index.")
    settings = {name: value for name, value in {"precision": precision, "split": split}.items() if value}
    run = run if old or run or shards else only_run()
    if features and (shards or not run):
        raise UserError("--features goes with the --run that was trained on such features, and without --shards.")
    if old and not (run or shards) and _cannot_encode(old):
        run = run_of(old) if adapter_now(old) and linked(old, "features") else None
        if not (run and Path(linked(old, "features") or "").exists()):
            if split not in (None, old.data.split):
                raise UserError(
                    f"{path} holds the {old.data.split} split, and the run or the features that made it are gone. "
                    f"For the {split} split, give --run and --features, and name another --cache."
                )
            return old
    if run and not shards and (derived := _from_features(path, old, run, features, split, overwrite)):
        return derived
    if features:
        raise UserError(f"{run} was not trained on such features as those of {features}, at as many frames a clip.")
    if old and not old.library and old.data.imported and not (run or overwrite):
        own = not shards or _same_place(Dataset(shards, manifest_only=True).folder, linked(old, "shards"))
        _refuse(
            path, differences(vars(old.about), settings) + ["its features were imported"] * bool(backbone or not own)
        )
        return old
    if run or shards or not old:
        source = find_source(run, shards, split or "val", backbone)
    elif overwrite:
        backbone = backbone or old.adapter.spec.backbone
        source = find_source(run_of(old), linked(old, "shards"), split or old.data.split, backbone)
    else:
        if (
            backbone
            and resolve_backbone(backbone) != old.adapter.spec.backbone
            and not has_weights_of(resolve_backbone(backbone), old.adapter)
        ):
            settings["backbone"] = resolve_backbone(backbone)
        _refuse(path, differences(vars(old.about) | {"backbone": old.adapter.spec.backbone}, settings))
        if (source := _source_that_moved_on(old, backbone)) is None:
            return old

    if old:
        model, data = source.model_changes(old), source.data_changes(old)
        other = differences(vars(old.about), settings | {"split": source.split.name})
        if not (model or data or other) and source.adapter.spec.backbone == old.adapter.spec.backbone:
            return old
        if not overwrite:
            own_model = _same_place(source.run, run_of(old)) and _trained_anew(old)
            own_data = _same_place(source.split.dataset.folder, linked(old, "shards"))
            _refuse(
                path, other + model * (not own_model) + data * (not own_data and bool(data_changes(old, source.split)))
            )
            say(f"{path} is behind its {'run' if model else 'shards' if data else 'backbone'}.")
            precision = precision or (None if model else old.about.precision)

    from .filling import fill_cache  # torch is imported only if there is something to encode

    with exclusive(path):
        fill_cache(path, source, old, device, precision, ray)
    return open_cache(path)


def _cannot_encode(cache: Cache) -> bool:
    """Such a cache follows the features that it was derived from, and not the shards."""
    derived = "features" in cache.adapter.origin and not cache.library
    return derived and (cache.adapter.reads_whole_videos or cache.data.imported)


def _from_features(
    path: Path, old: Cache | None, run: Path, named: str | Path | None, split: str | None, overwrite: bool
) -> Cache | None:
    """For a method that was trained on features: from the `named`, from `old` if it holds such, or from its own."""
    if (
        not (run.is_dir() or run.suffix == ".safetensors" or on_hub(run))
        or "features" not in (adapter := load_adapter(run)).origin
    ):
        return None

    def fits(cache: Cache) -> bool:
        same = cache.about.fingerprints["model"] == adapter.origin["features"]
        return same and adapter.spec.frames in (None, cache.clips.times.shape[1]) and split in (None, cache.data.split)

    from .derived import derived_cache

    if old and fits(old) and not named:
        return derived_cache(as_cache(path), adapter, run, None)
    earlier = linked(old, "features") if old and _same_place(run, run_of(old)) else None
    if not ((place := named or earlier or features_of(run)) and fits(features := as_cache(place))):
        return None
    wanted = features.about.fingerprints | {"model": model_fingerprint(adapter)}
    changed = (
        differences(old.about.fingerprints, {name: wanted[name] for name in ("model", "frames", "text")}) if old else []
    )
    if old and not changed:
        return old
    own = old and _same_place(run, run_of(old)) and (not named or _same_place(Path(named), earlier))
    if old and not (overwrite or own):
        _refuse(path, changed)
    with exclusive(path):
        derived_cache(features, adapter, run, path)
    return open_cache(path)


def _source_that_moved_on(cache: Cache, backbone: str | None) -> Source | None:
    """What the cache should now be made from, if its data have changed or its run was trained again on new data."""
    adapter = moved_to(backbone, (adapter_now(cache) if _trained_anew(cache) else None) or cache.adapter, cache.path)
    split = None
    with suppress(UserError):  # shards that are being packed cannot be followed, and results say so
        split = split_now(cache)
    if split is None or (adapter is cache.adapter and not data_changes(cache, split)):
        return None
    return source_of(adapter, run_of(cache), split.dataset.folder, split.name)


def _trained_anew(cache: Cache) -> bool:
    current = adapter_now(cache)
    return current is not None and current.origin.get("data") != cache.adapter.origin.get("data")


def _same_place(one: Path | str | None, other: Path | str | None) -> bool:
    return one.resolve() == other.resolve() if isinstance(one, Path) and isinstance(other, Path) else one == other


def _refuse(path: Path, changed: list[str]) -> None:
    if changed:
        raise UserError(
            f"{path} was made from something else:\n{listing(changed)}\n"
            "Pass --overwrite to replace it, or name another --cache."
        )
