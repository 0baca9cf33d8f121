"""Models side by side, paired on their queries, and averaged over seeds and datasets."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..cache.build import CacheOrPath, as_cache
from ..cache.contents import Cache
from ..cache.provenance import caveats, provenance
from ..common.errors import UserError, listing
from ..common.formats import Json, digest
from ..model.identity import model_fingerprint
from .bootstrap import interval, resampled_means
from .gallery import Gallery
from .metrics import HIT_NAMES, hits, trivial_recalls

Models = Mapping[str, Sequence[Cache]]


def compare(caches: Sequence[CacheOrPath] | Mapping[str, Sequence[CacheOrPath]], **scoring: Any) -> Json:
    """Compare each model with the first. `scoring` is as for `Gallery`.

    Give a list of caches, to be grouped by what their runs were, or each model's name with its caches.
    """
    if isinstance(caches, str | Path) or not caches:
        raise UserError("compare takes a list of caches, or each model's name with its list.")
    models = (
        {k: list(map(as_cache, v)) for k, v in caches.items()} if isinstance(caches, Mapping) else group_caches(caches)
    )
    for seeds in models.values():
        _refuse_repeats(seeds, _model)
    galleries = _by_gallery(models)
    means, draws, spreads, scores = [], [], [], {}
    for number, by_model in enumerate(galleries):
        per_seed = []
        for label, seeds in by_model.items():
            scored = [Gallery(cache, **scoring) for cache in seeds]
            per_seed.append(hits(np.stack([each.ranks for each in scored])))
            scores[label] = str(scored[0])
        values = np.stack([each.mean(0) for each in per_seed], axis=1)  # [Q,models,metrics]
        means.append(values.mean(0))
        draws.append(resampled_means(values, _first(by_model).queries.video, seed=number))
        spreads.append([each[..., -1].mean(1).var(ddof=1) if len(each) > 1 else np.nan for each in per_seed])

    mean, drawn = np.mean(means, 0), np.mean(draws, 0)
    seed_sd = np.sqrt(np.sum(spreads, 0)) / len(galleries)
    rows = [
        {
            "label": label,
            "models": [provenance(cache)["model"] for cache in models[label]],
            "notes": sorted({note for cache in models[label] for note in caveats(cache)}),
            "score": scores[label],
            **dict(zip(HIT_NAMES, mean[row].tolist())),
            "intervals": dict(zip(HIT_NAMES, interval(drawn[:, row]))),
            "differences": dict(zip(HIT_NAMES, (mean[row] - mean[0]).tolist())),
            "difference_intervals": dict(zip(HIT_NAMES, interval(drawn[:, row] - drawn[:, 0]))),
            "seeds": min(len(by_model[label]) for by_model in galleries),
            "seed_sd": None if np.isnan(seed_sd[row]) else float(seed_sd[row]),
            "SumR_by_dataset": [float(each[row, -1]) for each in means],
        }
        for row, label in enumerate(models)
    ]
    firsts = list(map(_first, galleries))
    datasets = [
        {key: value for key, value in provenance(cache).items() if key not in ("model", "notes")} for cache in firsts
    ]
    return {"rows": rows, "datasets": datasets, "trivial": trivial_recalls(max(len(each.videos) for each in firsts))}


def group_caches(caches: Sequence[CacheOrPath]) -> Models:
    """Caches of runs that differ only in seed or dataset are one model. `NAME=PATH` says so explicitly."""
    models: defaultdict[str, list[Cache]] = defaultdict(list)
    for cache in caches:
        name = ""
        if not isinstance(cache, Cache):
            name, _, path = ("", "", cache) if Path(cache).exists() else str(cache).rpartition("=")
            cache = as_cache(path)
        label = name or _label(cache)
        # The same seed on the same gallery is no second sample of one model: it is another model.
        if not name and _sample(cache) in map(_sample, models[label]):
            _refuse_repeats([*models[label], cache], lambda each: digest(_model(each), each.about.precision))
            label = f"{label} ({cache.path})"
        models[label].append(cache)
    frames = {each.clips.times.shape[1] for seeds in models.values() for each in seeds}
    for label, seeds in models.items():
        if len({(_gallery(each), each.clips.times.shape[1]) for each in seeds}) > len(set(map(_gallery, seeds))):
            raise UserError(f"The caches of '{label}' have {sorted(frames)} frames. Name each model: NAME=PATH.")
    return models


def _label(cache: Cache) -> str:
    origin = cache.adapter.origin
    if not origin:
        return provenance(cache)["model"]
    words = [f"{name}={value}".replace(" ", "") for name, value in origin["changes"].items()]
    words += [f"trained on {origin['dataset']}"] * (origin["dataset"] != cache.data.dataset)
    return " ".join([origin["recipe"], *words])


def _gallery(cache: Cache) -> str:
    queries = cache.queries.table[["id", "text", "video"]]
    return digest(cache.videos["id"].tolist(), queries.to_json(orient="values"))


def _sample(cache: Cache) -> tuple[str, int | None]:
    return _gallery(cache), cache.adapter.origin.get("seed")


def _model(cache: Cache) -> str:
    """Tells apart the caches that are independent samples."""
    return digest(_sample(cache), model_fingerprint(cache.adapter), cache.adapter.weights, cache.clips.times.shape)


def _refuse_repeats(caches: Sequence[Cache], identity: Callable[[Cache], str]) -> None:
    earlier: dict[str, Cache] = {}
    for cache in caches:
        if (key := identity(cache)) in earlier:
            raise UserError(
                f"{earlier[key].path} and {cache.path} are one model on the same videos, not two seeds. Give it once."
            )
        earlier[key] = cache


def _first(models: Models) -> Cache:
    return next(iter(models.values()))[0]


def _by_gallery(models: Models) -> list[Models]:
    galleries: defaultdict[str, dict[str, list[Cache]]] = defaultdict(lambda: {label: [] for label in models})
    for label, caches in models.items():
        for cache in caches:
            galleries[_gallery(cache)][label].append(cache)
    for by_model in galleries.values():
        if lacking := [label for label, caches in by_model.items() if not caches]:
            have = next(caches[0] for caches in by_model.values() if caches)
            about = provenance(have)
            raise UserError(
                f"Only caches of the same videos and queries can be paired. {have.path} is of {about['dataset']} "
                f"({about['protocol']}, {about['coverage']}), which these have no cache of:\n{listing(lacking)}"
            )
    return list(galleries.values())
