"""Each analysis against a slow, obvious version."""

from itertools import product, takewhile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import caches, random_cache, ranked_frames, slow_ranks, slow_scores, unit

from prvr import UserError
from prvr.eval import Gallery, breakdown, find_moments, moments, purity, retrieval, sweep, transitions
from prvr.eval.bootstrap import DRAWS, resampled_means
from prvr.eval.export import top_videos
from prvr.eval.spans import LEVEL
from prvr.model import Scoring

pytestmark = pytest.mark.usefixtures("small_blocks")


def sum_of_recalls(ranks):
    return sum(100 * np.mean(np.array(ranks) <= k) for k in (1, 5, 10, 100))


@given(caches)
def test_purity(cache):
    pure = [len(list(takewhile(lambda frame: frame[0], ranked_frames(cache, row)))) for row in range(20)]
    curve = purity(cache)["purity"]
    assert curve == pytest.approx({k: 100 * np.mean([count >= int(k) for count in pure]) for k in curve})


@given(caches)
def test_the_bank_corrects_each_frame_by_its_best_training_queries(cache):
    expected = slow_scores(cache, bank=cache.bank)
    gallery = Gallery(cache, rerank="bank")
    assert gallery.ranks.tolist() == slow_ranks(cache, expected)
    scores, videos = top_videos(gallery, 5)
    assert (videos == np.argsort(-expected)[:, :5]).all()
    np.testing.assert_allclose(scores, -np.sort(-expected)[:, :5], atol=2e-5)


@pytest.mark.parametrize("seed", range(3))
def test_the_sweep(seed):
    cache = random_cache(seed, videos=12, frames=9, most_clips=2)
    cells = sweep(cache)["cells"]
    assert len(cells) == 1 + 3 * 5 + 7
    for cell in cells:
        scoring = Scoring(cell["top_k"], cell["temperature"], cell["threshold"])
        assert cell["MnR"] == pytest.approx(np.mean(slow_ranks(cache, slow_scores(cache, scoring))))


def test_top_k_takes_the_place_of_a_trained_threshold():
    cache = random_cache(0, scoring=Scoring(threshold=0.1))
    assert Gallery(cache, top_k=2).scoring == Scoring(2)
    with pytest.raises(UserError, match="one of them"):
        Gallery(cache, top_k=2, threshold=0.3)


@given(caches)
def test_the_breakdown(cache):
    cache.queries.table["type"] = ["v", "t"] * 10
    groups = {}
    for row, rank in enumerate(slow_ranks(cache, slow_scores(cache))):
        ticks = (np.arange(20_000) + 0.5) / 20_000 * cache.videos.duration[cache.queries.video[row]]
        share = 100 * np.any([(start <= ticks) & (ticks < end) for start, end in cache.queries.windows[row]], 0).mean()
        edges = next((low, high) for low, high in [(0, 10), (10, 20), (20, 40), (40, 100)] if share <= high)
        groups.setdefault("{}-{}%".format(*edges) if share else "no moment", []).append(rank)
        groups.setdefault(cache.queries.table["type"][row], []).append(rank)
    result = breakdown(cache)
    ours = {label: each["SumR"] for label, each in (result["share"] | result["type"]).items()}
    assert ours == pytest.approx({label: sum_of_recalls(ranks) for label, ranks in groups.items()})


def slow_moments(scores, times, end, count):
    """Of all runs of unused frames around the best unused one, take that with the most score above the level."""
    edges, unused, found = [0, *((times[1:] + times[:-1]) / 2), end], set(range(len(scores))), []
    while unused and len(found) < count:
        peak = max(sorted(unused), key=scores.__getitem__)
        level = scores.min() + LEVEL * (scores[peak] - scores.min())
        runs = [range(a, b + 1) for a, b in product(range(peak + 1), range(peak, len(scores)))]
        best = max((run for run in runs if set(run) <= unused), key=lambda run: (sum(scores[run] - level), len(run)))
        found.append((edges[best.start], edges[best.stop]))
        unused -= set(best)
    return found


@given(caches)
def test_moments(cache):
    ranks, firsts = slow_ranks(cache, slow_scores(cache)), {0.3: [], 0.5: [], 0.7: []}
    rows = np.flatnonzero(cache.queries.timed)
    for row in rows:
        own = cache.clips.video == cache.queries.video[row]
        scores = (unit(cache.clips.embeddings[own]) @ cache.queries.embeddings[row]).ravel()
        found = slow_moments(scores, cache.clips.times[own].ravel(), cache.clips.spans[own].max(), 5)
        windows = [window for window in cache.queries.windows[row] if not np.isnan(window[0])]
        overlaps = [[(max(0, min(b, d) - max(a, c)), b - a + d - c) for c, d in windows] for a, b in found]
        for iou, places in firsts.items():
            right = [any(shared / (both - shared) >= iou for shared, both in each) for each in overlaps]
            places.append(right.index(True) + 1 if any(right) else 99)
    result = moments(cache)
    for iou, places in firsts.items():
        within = {f"R@{k}": 100 * np.mean(np.array(places) <= k) for k in (1, 5)}
        assert result["within_video"][str(iou)] == pytest.approx(within)
        right = [place == 1 and ranks[row] <= 5 for row, place in zip(rows, places)]
        assert result["corpus"][str(iou)]["R@5"] == pytest.approx(100 * np.mean(right))


def test_a_moment_bridges_a_dip_and_stops_at_the_background():
    scores = np.array([0.1, 0.1, 0.3, 0.15, 0.32, 0.3, 0.1, 0.1, 0.1, 0.25])
    assert find_moments(scores, np.arange(10) + 0.5, (0, 10), 2) == [(2, 6, 4), (9, 10, 9)]


@given(st.integers(0, 99))
def test_transitions(seed):
    cache = random_cache(seed, most_clips=2)
    curves = np.array([[clip[t] @ clip[t - 1] for t in range(1, 5)] for clip in unit(cache.clips.embeddings)])
    centred = np.array([curve - curve.mean() for curve in curves])
    unexplained = ((centred - centred.mean(0)) ** 2).sum() / (centred**2).sum()
    result = transitions(cache)
    assert result["mean"] == pytest.approx(curves.mean(0), abs=1e-5)
    assert result["position_share"] == pytest.approx(100 * (1 - unexplained), abs=1e-3)


def test_a_pattern_of_position_alone_scores_100():
    cache = random_cache(0)
    cache.clips.embeddings[:] = cache.clips.embeddings[0]
    assert transitions(cache)["position_share"] == pytest.approx(100)


def test_the_bootstrap_draws_whole_videos():
    random = np.random.default_rng(1)
    video, values = random.integers(6, size=30) * 2, random.random(30)
    draws, groups = np.random.default_rng(0), [values[video == each] for each in np.unique(video)]
    expected = [np.concatenate([groups[n] for n in draws.integers(6, size=6)]).mean() for _ in range(DRAWS)]
    np.testing.assert_allclose(resampled_means(values, video), expected)


def test_intervals_have_the_binomial_width_for_lone_queries():
    cache = random_cache(0, videos=3000, frames=1, queries=400, width=4)
    cache.queries.embeddings[::2] = cache.clips.embeddings[cache.queries.video[::2], 0]
    result = retrieval(cache)
    half = 1.96 * np.sqrt(result["R@1"] * (100 - result["R@1"]) / 400)
    assert result["intervals"]["R@1"] == pytest.approx([result["R@1"] - half, result["R@1"] + half], abs=0.8)
