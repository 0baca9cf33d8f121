"""`export_tree`: caches as the folders that MS-SL's and Moment-DETR's code bases load."""

import json
import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from ...common.console import progress, say
from ...common.errors import UserError
from ...common.files import exclusive, scratch_folder
from ...common.formats import Json, as_number
from ..build import CacheOrPath, as_cache, build_cache
from ..contents import Cache
from ..export import FORMAT, INFO, claim_export
from ..provenance import describe_model, linked, run_of, split_now
from ..tokens import token_features
from .finding import as_key
from .stores import POOLED

Advance = Callable[[int], None]
FEATURES = "prvr"  # MS-SL's --visual_feature


def export_tree(sources: CacheOrPath | Sequence[CacheOrPath], out: str | Path, form: str) -> Path:
    """Write the caches of one model, a split each, in the `form` "ms-sl" or "moment-detr"."""
    caches, out = list(map(as_cache, [sources] if isinstance(sources, CacheOrPath) else sources)), Path(out)
    if form not in WRITERS:
        raise UserError(f"There is no form '{form}'. Choose from: {', '.join(WRITERS)}.")
    first, frames = caches[0], caches[0].clips.times.shape[1]
    kinds = {(each.data.dataset, each.about.fingerprints.get("model"), each.clips.times.shape[1]) for each in caches}
    if len(kinds) > 1 or len({each.data.split for each in caches}) < len(caches):
        raise UserError("One tree holds one dataset and one model. Give a cache for each of its splits.")
    about = {"model": describe_model(first), "dataset": first.data.dataset, "frames": frames, "fps": first.data.fps}
    if first.scoring.pooling in ("affinity", "mean", "windows"):
        about["scoring"] = asdict(first.scoring)
    about["splits"] = sorted(each.data.split for each in caches)
    with exclusive(out):
        if lost := set(_about_in(out).get("splits", [])) - set(about["splits"]):
            raise UserError(
                f"{out} holds a {min(lost)} split too. Export all splits together, or choose another --out."
            )
        claim_export(out, about, f"{first.about.fingerprints.get('model')}, {frames} frames, {form}", overwrite=False)
        total = sum(len(each.videos) + len(each.queries.table) for each in caches)
        with scratch_folder(out / ".partial") as scratch:
            with progress("Exporting", total) as advance:
                advice = WRITERS[form](caches, scratch, advance)
            for new in sorted(scratch.rglob("*")):  # one by one, as those code bases keep their results in the tree
                place = out / new.relative_to(scratch)
                place.mkdir(exist_ok=True) if new.is_dir() else new.replace(place)
    say(advice.replace("{out}", str(out)))
    return out


def every_split(cache: Cache, **options: Any) -> list[Cache]:
    """The cache, and those of its dataset's other splits, which are built beside it while its shards are at hand."""
    if cache.data.imported or not (cache.path and (split := split_now(cache))):
        return [cache]
    source: Json = {"run": run_of(cache), "shards": linked(cache, "shards"), "backbone": cache.adapter.spec.backbone}
    return [
        cache
        if name == split.name
        else build_cache(cache.path.with_stem(f"{cache.path.stem}-{name}"), split=name, **source, **options)
        for name in split.dataset.info["splits"]
    ]


def exported_about(home: Path) -> Json:
    """What an export of ours says of itself, if these features are from one."""
    return _about_in(home) or _about_in(home.parent)


def _about_in(folder: Path) -> Json:
    path = folder / INFO
    return FORMAT.loads(path.read_bytes(), path) if path.is_file() and FORMAT.begins(path.read_bytes()) else {}


def _write_ms_sl(caches: list[Cache], root: Path, advance: Advance) -> str:
    name = as_key(caches[0].data.dataset)
    features, texts, frames = root / name / "FeatureData" / FEATURES, root / name / "TextData", {}
    features.mkdir(parents=True)
    texts.mkdir()
    with (features / "feature.bin").open("wb") as file:
        for key, rows in _videos(caches, advance):
            frames[key] = [f"{key}_{number}" for number in range(len(rows))]
            file.write(rows.astype("<f4", copy=False).data)
    ids, width = [frame for each in frames.values() for frame in each], caches[0].clips.embeddings.shape[2]
    (features / "id.txt").write_text(" ".join(ids))
    (features / "shape.txt").write_text(f"{len(ids)} {width}")
    (features / "video2frames.txt").write_text(repr(frames))

    counts, text_width = dict.fromkeys(frames, 0), 0
    # They open this one name, whatever model the features are from.
    with (texts / f"roberta_{name}_query_feat.hdf5").open("w+b") as raw, h5py.File(raw, "w") as file:
        for cache in (each for each in caches if not each.queries.secret):
            lines = []
            for row, video, tokens in _queries(cache, advance):
                key, text_width = f"{video}#enc#{counts[video]}", tokens.shape[1]
                file.create_dataset(key, data=tokens).attrs.update(
                    {POOLED: cache.queries.embeddings[row]} if cache.data.one_space else {}
                )
                lines.append(f"{key} {cache.queries.table['text'].iat[row]}\n")
                counts[video] += 1
            (texts / f"{name}{cache.data.split}.caption.txt").write_text("".join(lines), "utf-8")
    val, test = (texts / f"{name}{split}.caption.txt" for split in ("val", "test"))
    if val.exists() and not test.exists():  # as in their own trees
        shutil.copyfile(val, test)
    return f"Give MS-SL --root_path {{out}} --collection {name} --visual_feature {FEATURES} --q_feat_size {text_width}."


def _write_moment_detr(caches: list[Cache], root: Path, advance: Advance) -> str:
    features, texts = root / "clip_features", root / "clip_text_features"
    features.mkdir()
    texts.mkdir()
    for key, rows in _videos(caches, advance):
        np.savez(features / f"{key}.npz", features=rows)
    ids, text_width = [name for cache in caches for name in cache.queries.table["id"]], 0
    clash = len(set(ids)) < len(ids)
    for cache in caches:
        lines = []
        for row, video, tokens in _queries(cache, advance):
            query, text_width = cache.queries.table.iloc[row], tokens.shape[1]
            key = as_key(f"{cache.data.split}-" * clash + query["id"])
            pooled = {"pooler_output": cache.queries.embeddings[row]} if cache.data.one_space else {}
            np.savez(texts / f"qid{key}.npz", last_hidden_state=tokens, **pooled)  # pyright: ignore[reportArgumentType]
            line = {"qid": as_number(key), "query": query["text"], "vid": video} | _labels(cache, row)
            lines.append(json.dumps(line) + "\n")
        (root / f"{cache.data.split}.jsonl").write_text("".join(lines))
    widths = f"--v_feat_dim {caches[0].clips.embeddings.shape[2]} --t_feat_dim {text_width}"
    if fps := caches[0].data.fps:
        return f"Give Moment-DETR {widths} --clip_length {1 / fps:g}. The annotations are the .jsonl files in {{out}}."
    return (
        f"Give Moment-DETR {widths}. These rows are equal parts of each video, and it takes them to be --clip_length "
        "seconds each. Unless all videos are equally long, pack them with prvr-prep --fps 0.5, and export again."
    )


def _labels(cache: Cache, row: int) -> Json:
    """Its loader wants ratings of saliency. Where there are none, all within a moment are rated alike."""
    if not cache.queries.timed[row]:
        return {}
    windows, duration = cache.queries.windows[row], cache.videos["duration"].iat[cache.queries.video[row]]
    windows, step = windows[~np.isnan(windows[:, 0])], 1 / (cache.data.fps or 0.5)
    if "saliency" in cache.queries.table and (stored := cache.queries.table["saliency"].iat[row]) and step == 2:
        rated = json.loads(stored)
    else:
        inside = {clip for start, end in windows for clip in range(int(start / step), int(np.ceil(end / step)))}
        rated = [[clip, 4, 4, 4] for clip in sorted(inside)]
    ratings = {"relevant_clip_ids": [each[0] for each in rated], "saliency_scores": [each[1:] for each in rated]}
    return {"duration": float(duration), "relevant_windows": windows.tolist()} | ratings


def _videos(caches: list[Cache], advance: Advance) -> Iterator[tuple[str, np.ndarray]]:
    done = set()
    for cache in caches:
        for video, name in enumerate(cache.videos["id"]):
            if name not in done:
                yield as_key(name), cache.clips.features(video)
            done.add(name)
            advance(1)


def _queries(cache: Cache, advance: Advance) -> Iterator[tuple[int, str, np.ndarray]]:
    names = [*map(as_key, cache.videos["id"]), ""]
    for row, tokens in enumerate(token_features(cache)):
        yield row, names[cache.queries.video[row]], tokens.astype(np.float32)
        advance(1)


WRITERS = {"ms-sl": _write_ms_sl, "moment-detr": _write_moment_detr}
