"""Models side by side, paired on their queries, and averaged over seeds and datasets."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..cache.contents import Cache
from ..common.errors import UserError, listing
from ..common.formats import Json
from .bootstrap import interval, resampled_means
from .entrants import Entrant, Models, Sources, gather
from .gallery import Gallery
from .metrics import HIT_NAMES, hits, trivial_recalls
from .official import qvhighlights
from .official.submission import qvhighlights_answers
from .tables import Result, comparison_table
from .truth import Truth

# The last is the one that gains are given in.
QVHIGHLIGHTS = {
    "R1@0.5": "MR-full-R1@0.5",
    "R1@0.7": "MR-full-R1@0.7",
    "HL mAP": "HL-min-VeryGood-mAP",
    "HIT@1": "HL-min-VeryGood-Hit1",
    "mAP": "MR-full-mAP",
}


def compare(caches: Sources, shards: Sequence[str | Path] = (), split: str = "val", **scoring: Any) -> Result:
    """Compare each model with the first. `scoring` is as for `Gallery`.

    Give a list of caches and files of predictions, to be grouped by what their runs were, or each model's name with
    its list. A file is scored against the split of the caches, or else of `shards`.
    """
    shards = [shards] if isinstance(shards, str | Path) else shards
    models = gather(caches, [Truth.of_shards(each, split) for each in shards])
    every = [entrant.source for seeds in models.values() for entrant in seeds]
    within_videos = any(not isinstance(source, Cache) and source.of_qvhighlights for source in every)
    galleries, scores, by_gallery = _by_gallery(models), {}, []
    for by_model in galleries:
        by_gallery.append({})
        for label, seeds in by_model.items():
            measured = [_measure(entrant, within_videos, scoring) for entrant in seeds]
            by_gallery[-1][label], scores[label] = [values for values, _ in measured], measured[0][1]
    measures = [values for each in by_gallery for seeds in each.values() for values in seeds]
    names = [name for name in measures[0] if all(name in values for values in measures)]
    if not names:
        raise UserError("Some of these files have only moments, and others only saliency. Compare them apart.")

    truths, draws, seed_means = [_first(each).truth for each in galleries], [], []
    for number, (truth, by_label) in enumerate(zip(truths, by_gallery)):
        per_seed = [np.array([[values[name] for name in names] for values in seeds]).mT for seeds in by_label.values()]
        counted = ~np.isnan(per_seed[0][0]).any(1)
        paired = np.stack([each[:, counted].mean(0) for each in per_seed], axis=1)  # [Q,models,metrics]
        draws.append(resampled_means(paired, truth.video[counted], seed=number))
        seed_means.append([each[:, counted].mean(1) for each in per_seed])  # by model, [seeds,metrics]
    drawn, rows = np.stack(draws).mean(0), []
    means = np.stack([[each.mean(0) for each in gallery] for gallery in seed_means]).mean(0)
    for row, (label, seeds) in enumerate(models.items()):
        by_dataset = [_over_seeds(gallery[row], names) for gallery in seed_means]
        spreads = [each["sd"] and each["sd"][names[-1]] ** 2 for each in by_dataset]
        rows.append(
            {
                "label": label,
                "models": [entrant.model for entrant in seeds],
                "notes": sorted({note for entrant in seeds for note in entrant.notes}),
                "score": scores[label],
                **dict(zip(names, means[row].tolist())),
                "intervals": dict(zip(names, interval(drawn[:, row]))),
                "differences": dict(zip(names, (means[row] - means[0]).tolist())),
                "difference_intervals": dict(zip(names, interval(drawn[:, row] - drawn[:, 0]))),
                "seeds": min(each["seeds"] for each in by_dataset),
                "seed_sd": None if None in spreads else sum(spreads) ** 0.5 / len(galleries),
                f"{names[-1]}_by_dataset": [each["mean"][names[-1]] for each in by_dataset],
                "by_dataset": by_dataset,
            }
        )
    trivial = [] if within_videos else trivial_recalls(max(len(truth.videos) for truth in truths))
    result = {"rows": rows, "datasets": [truth.about() for truth in truths], "trivial": trivial}
    return Result(result, comparison_table(result))


def _measure(entrant: Entrant, within_videos: bool, scoring: Json) -> tuple[dict[str, np.ndarray], str]:
    """What each query adds to each metric, and the score's name."""
    source = Gallery(entrant.source, **scoring) if isinstance(entrant.source, Cache) else entrant.source
    score = str(source) if isinstance(source, Gallery) else source.kind
    if not within_videos and source.ranks is not None:
        return dict(zip(HIT_NAMES, hits(source.ranks).T)), score
    answers = qvhighlights_answers(source) if isinstance(source, Gallery) else source.of_qvhighlights
    if answers is None:
        lacking = "moments in QVHighlights' form, as another file has" if within_videos else "ranking of videos (VR)"
        raise UserError(f"{entrant.path} has no {lacking}. Score it alone, with prvr-eval predictions.")
    brief = qvhighlights.headlines(qvhighlights.query_scores(answers, entrant.truth))
    return {name: brief[official] for name, official in QVHIGHLIGHTS.items() if official in brief}, score


def _over_seeds(values: np.ndarray, names: list[str]) -> Json:
    sd = dict(zip(names, values.std(0, ddof=1).tolist())) if len(values) > 1 else None
    return {"mean": dict(zip(names, values.mean(0).tolist())), "sd": sd, "seeds": len(values)}


def _first(models: Models) -> Entrant:
    return next(iter(models.values()))[0]


def _by_gallery(models: Models) -> list[Models]:
    galleries: defaultdict[str, Models] = defaultdict(lambda: {label: [] for label in models})
    for label, entrants in models.items():
        for entrant in entrants:
            galleries[entrant.truth.key][label].append(entrant)
    for by_model in galleries.values():
        if lacking := [label for label, entrants in by_model.items() if not entrants]:
            have = next(entrants[0] for entrants in by_model.values() if entrants)
            about = have.truth.about()
            raise UserError(
                f"Only results on the same videos and queries can be paired. {have.path} is of {about['dataset']} "
                f"({about['protocol']}, {about['coverage']}), which these have none of:\n{listing(lacking)}\n"
                "Add them, or give a model's files one name, as in NAME=A.h5 NAME=B.h5."
            )
    return list(galleries.values())
