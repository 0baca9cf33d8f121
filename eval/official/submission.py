"""`submission`: a cache's answers in a benchmark's own file, with its official metrics where the labels are known."""

from pathlib import Path

import numpy as np

from ...cache.build import as_cache
from ...common.errors import UserError
from ...common.files import write_result
from ..export import top_videos
from ..frames import curves_of, own_curves
from ..gallery import Gallery, Scored
from ..spans import moments_in
from ..tables import Result
from ..truth import Truth
from . import qvhighlights, tvr

SUFFIXES = {"qvhighlights": ".jsonl", "tvr": ".json"}


def submission(source: Scored, form: str | None = None, out: str | Path | None = None) -> Result:
    """`form` is "qvhighlights" or "tvr", and by default the cache's benchmark. The result names the `files`."""
    gallery = source if isinstance(source, Gallery) else Gallery(as_cache(source), unscored=True)
    cache, truth = gallery.cache, Truth.of_cache(gallery.cache)
    if (form := form or cache.data.benchmark) not in SUFFIXES:
        raise UserError(f"Choose the submission's form with --format: {' or '.join(SUFFIXES)}.")
    path = Path(out or f"{cache.data.dataset}_{cache.data.split}_submission{SUFFIXES[form]}")
    if form == "tvr":
        answers = tvr_answers(gallery)
        write_result(path, "".join(tvr.submission_parts(answers, truth)).encode(), '},\n"VCMR": [\n')
        scored = {task: each for task, each in answers.items() if task == "VR" or truth.has_moments}
        result = Result({}) if cache.queries.secret else tvr.metrics(scored, truth)
    else:
        found = qvhighlights_answers(gallery)
        write_result(path, qvhighlights.submission_lines(found, truth).encode(), qvhighlights.SIGNATURE)
        result = qvhighlights.metrics(found, truth) if truth.has_moments else Result({})
    return Result(result | {"files": [str(path.resolve())]}, *result.tables)


def qvhighlights_answers(gallery: Gallery) -> qvhighlights.Answers:
    """Saliency is the frames' scores, read off at the middle of each 2 s."""
    durations, video = gallery.cache.videos["duration"].to_numpy(), gallery.cache.queries.video
    saliency, step = [np.empty(0)] * len(video), qvhighlights.RATED_SECONDS
    for curves in own_curves(gallery):
        middles = step * (np.arange(max(1, int(durations[video[curves.rows[0]]] // step))) + 0.5)
        for row, scores in zip(curves.rows, curves.scores):
            saliency[row] = np.interp(middles, curves.times, scores).round(6)
    return qvhighlights.Answers(_own_moments(gallery, qvhighlights.WINDOWS), saliency)


def tvr_answers(gallery: Gallery) -> tvr.Answers:
    """Over the corpus, each video in its rank offers its best moment."""
    scores, videos = top_videos(gallery, tvr.PREDICTIONS)
    ranked = np.stack([videos, 0 * scores, 0 * scores, scores.astype(float).round(6)], -1)
    corpus, count = ranked.copy(), videos.shape[1]
    for curves in curves_of(gallery, np.arange(videos.size) // count, videos.ravel()):
        spans, _ = moments_in(curves, 1)
        corpus.reshape(-1, 4)[curves.rows, 1:3] = spans[:, 0].round(3)
    if gallery.cache.queries.secret:
        return {"VCMR": corpus, "VR": ranked}
    own = _own_moments(gallery, tvr.PREDICTIONS)
    video = gallery.cache.queries.video[:, None, None] + 0 * own[..., :1]  # NaN where there is no moment
    return {"VCMR": corpus, "SVMR": np.concatenate([video, own], -1), "VR": ranked}


def _own_moments(gallery: Gallery, count: int) -> np.ndarray:
    """[Q,count,3]: start, end and the best frame's score."""
    found = np.full((len(gallery.queries), count, 3), np.nan)
    for curves in own_curves(gallery):
        spans, peaks = moments_in(curves, count)
        # An evaluator may sort by the score, which so must not rise along the list.
        scores = np.minimum.accumulate(np.take_along_axis(curves.scores, peaks, 1), 1).astype(float).round(6)
        found[curves.rows] = np.dstack([spans.round(3), scores + 0 * spans[..., 0]])
    return found
