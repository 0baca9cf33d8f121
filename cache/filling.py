"""Fill a cache from its source, encoding only the clips that neither it nor a killed build has yet."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..common.console import counted, progress, say
from ..common.formats import digest
from ..dataset.folder import Split
from ..model.clip import VideoCLIP
from ..model.runtime import pick_runtime
from .cluster import encode_on_cluster
from .contents import Cache, Clips
from .encode import cache_of, clip_batches, encode_clips, with_places
from .file import write_cache
from .parts import Parts
from .provenance import name_model
from .source import Source


def fill_cache(
    path: Path, source: Source, old: Cache | None, device: str | None, precision: str | None, ray: str | None
) -> None:
    runtime, split = pick_runtime(device, precision), source.split
    where = f"Ray, in {runtime.precision}" if ray else runtime
    say(f"Building {path} from {name_model(source.adapter, source.run)}, on {where}.")
    model = source.adapter.build().place(runtime)
    source = replace(source, adapter=replace(source.adapter, weights=model.weights))
    about = source.about(path)
    prints = about["fingerprints"]
    # All that decides the frame embeddings.
    prints["clips"] = digest(prints["model"], prints["frames"], model.weights, runtime.precision)

    if old and (
        source.model_changes(old) or (old.adapter.weights, old.about.precision) != (model.weights, runtime.precision)
    ):
        old = None
    parts = Parts(path)
    clips = _clips(model, source, old, parts, prints["clips"], ray, device)
    cache = cache_of(model, split, source.adapter, source.bank)
    if old and not source.bank_is_its_own and old.data.split == split.name:
        cache = replace(cache, bank=old.bank)
        prints |= {"bank": bank} if (bank := old.about.fingerprints.get("bank")) else {}
    if cut := cache.data.queries_cut:
        say(f"Cut {counted(cut, 'query', 'queries')} to the model's {model.max_tokens} tokens.")
    write_cache(path, replace(cache, about=replace(cache.data, **about)), clips, len(split.clips))
    parts.clear()


def _rows_in(old: Cache | None, split: Split) -> np.ndarray:
    """For each of the split's clips, its row in the old cache, or -1."""
    if old and old.about.fingerprints["frames"] == split.fingerprints()["frames"]:
        return np.arange(len(split.clips))
    rows = {}
    if old and old.clips.crc32 is not None:
        rows = {
            clip: row for row, clip in enumerate(zip(old.videos["id"].to_numpy()[old.clips.video], old.clips.crc32))
        }
    return np.array([rows.get(clip, -1) for clip in zip(split.clips["video_id"], split.clips["crc32"])])


def _clips(
    model: VideoCLIP,
    source: Source,
    old: Cache | None,
    parts: Parts,
    fingerprint: str,
    ray: str | None,
    device: str | None,
) -> Iterator[Clips]:
    split, kept = source.split, _rows_in(old, source.split)
    batches = {f"{fingerprint}-{rows[0]}-{digest(kept[rows].tolist())}": rows for rows in clip_batches(split)}
    left = {name: new for name, rows in batches.items() if name not in parts and len(new := rows[kept[rows] < 0])}
    count = sum(map(len, left.values()))
    if (kept >= 0).any():
        say(f"Keeping the frame embeddings of {(kept >= 0).sum():,} of {len(kept):,} clips.")
    if ray and left:
        encoded = encode_on_cluster(ray, source.adapter, split, model.runtime.precision, left, device)
    else:
        model.runtime.compile_if_worthwhile(model.image, count * split.dataset.sampling.frames)
        encoded = zip(left, encode_clips(model, split, list(left.values())))
    with progress("Encoding clips", len(split.clips), len(split.clips) - count) as advance:
        for name, part in encoded:
            parts.save(name, part)
            advance(len(part.video))

    def assemble(name: str, rows: np.ndarray) -> Clips:
        new = kept[rows] < 0
        if not old or new.all():
            return parts.load(name)
        order = np.argsort(np.where(new, len(old.clips.video) + rows, kept[rows]))  # HDF5 reads ascending rows
        pieces = [with_places(old.clips.rows(kept[rows][order[: (~new).sum()]]), split, rows[order[: (~new).sum()]])]
        return Clips.joined(pieces + ([parts.load(name)] if new.any() else [])).rows(np.argsort(order))

    return (assemble(name, rows) for name, rows in batches.items())
