"""`build_cache`: the cache that the options name, built if it is not there yet."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from ..common.console import progress, say
from ..common.errors import UserError, listing
from ..common.files import exclusive
from ..common.formats import differences, digest
from ..model.run import only_run
from .contents import Cache, Clips
from .file import CLIPS_A_COPY, open_cache, write_cache
from .parts import Parts
from .source import Source, canonical, find_source, linked, name_model, run_of

if TYPE_CHECKING:
    from ..model.clip import VideoCLIP


def build_cache(
    cache: str | Path = "feats.h5",
    *,
    run: str | Path | None = None,
    shards: str | Path | None = None,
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
    if old and "library" in old.about and (run or shards or overwrite):
        raise UserError(f"{path} is a search library. Name another --cache, or update it with prvr-search index.")
    settings = {"precision": precision} if precision else {}
    if old and not (run or shards):
        if not overwrite:
            settings |= {"split": split} if split else {}
            settings |= {"backbone": canonical(backbone)} if backbone else {}
            _refuse(path, differences(old.about | {"backbone": old.adapter.spec.backbone}, settings))
            return old
        run, shards = run_of(old), linked(old, "shards")
        split = split or old.about["split"]
        backbone = backbone or (None if run else old.adapter.spec.backbone)

    source = find_source(run if run or shards else only_run(), shards, split or "val", backbone)
    if old:
        changed = source.differences(old) + differences(old.about, settings)
        if not changed:
            return old
        if not overwrite:
            _refuse(path, changed)
    with exclusive(path):
        _build(path, source, old, device, precision, ray)
    return open_cache(path)


def _refuse(path: Path, changed: list[str]) -> None:
    if changed:
        raise UserError(
            f"{path} was made from something else:\n{listing(changed)}\n"
            "Pass --overwrite to replace it, or name another --cache."
        )


def _build(
    path: Path, source: Source, old: Cache | None, device: str | None, precision: str | None, ray: str | None
) -> None:
    from ..model.runtime import pick_runtime  # torch is imported only if there is something to encode
    from .encode import cache_of

    runtime, split = pick_runtime(device, precision), source.split
    where = f"Ray, in {runtime.precision}" if ray else runtime
    say(f"Building {path} from {name_model(source.adapter, source.run)}, on {where}.")
    model = source.adapter.build().place(runtime)
    source = replace(source, adapter=replace(source.adapter, weights=model.weights))
    about = source.about(path)
    prints = about["fingerprints"]
    # All that decides the frame embeddings.
    prints["clips"] = digest(prints["model"], prints["frames"], model.weights, runtime.precision)

    parts = Parts(path)
    if old and old.about["fingerprints"].get("clips") == prints["clips"]:
        say("Only the text has changed: keeping the frame embeddings.")
        clips = (old.clips.rows(slice(at, at + CLIPS_A_COPY)) for at in range(0, len(split.clips), CLIPS_A_COPY))
    else:
        clips = _encode_in_parts(model, source, parts, prints["clips"], ray)
    cache = cache_of(model, split, source.adapter, source.bank)
    if cut := cache.about["queries_cut"]:
        say(f"{cut:,} queries are longer than {model.spec.max_tokens} tokens, and were cut.")
    write_cache(path, replace(cache, about=cache.about | about), clips, len(split.clips))
    parts.clear()


def _encode_in_parts(
    model: "VideoCLIP", source: Source, parts: Parts, fingerprint: str, ray: str | None
) -> Iterator[Clips]:
    from .cluster import encode_on_cluster
    from .encode import clip_batches, encode_clips

    split = source.split
    batches = {f"{fingerprint}-{rows[0]}-{len(rows)}": rows for rows in clip_batches(split)}
    left = {name: rows for name, rows in batches.items() if name not in parts}
    count = sum(map(len, left.values()))
    if ray and left:
        encoded = encode_on_cluster(ray, source.adapter, split, model.runtime.precision, left)
    else:
        model.runtime.compile_if_worthwhile(model.image, count * split.dataset.sampling.frames)
        encoded = zip(left, encode_clips(model, split, list(left.values())))
    with progress("Encoding clips", len(split.clips), len(split.clips) - count) as advance:
        for name, part in encoded:
            parts.save(name, part)
            advance(len(part.video))
    return map(parts.load, batches)
