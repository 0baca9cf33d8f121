"""Each metric against a slow, obvious version."""

import numpy as np
import pytest
from hypothesis import given
from support import caches, random_cache, ranked_frames, slow_ranks, slow_scores

from prvr import UserError
from prvr.eval import grounding, retrieval

pytestmark = pytest.mark.usefixtures("small_blocks")


@given(caches)
def test_retrieval(cache):
    ranks = slow_ranks(cache, slow_scores(cache))
    result = retrieval(cache)
    expected = {f"R@{k}": 100 * sum(rank <= k for rank in ranks) / len(ranks) for k in (1, 5, 10, 100)}
    expected |= {"SumR": sum(expected.values()), "MdR": np.median(ranks), "MnR": np.mean(ranks)}
    assert {name: result[name] for name in expected} == pytest.approx(expected)


@given(caches)
def test_grounding(cache):
    rows = [row for row, windows in enumerate(cache.queries.windows) if not np.isnan(windows).all()]
    corpus = [[right for _, right in ranked_frames(cache, row)] for row in rows]
    within = [[right for own, right in ranked_frames(cache, row) if own] for row in rows]
    result = grounding(cache)
    for name, lists, ks in [("corpus", corpus, (1, 5, 10, 100)), ("within_video", within, (1, 5))]:
        assert result[name] == pytest.approx({f"R@{k}": 100 * np.mean([any(each[:k]) for each in lists]) for k in ks})
    assert result["ceiling"] == pytest.approx(100 * np.mean([any(each) for each in within]))
    assert result["queries_without_moment"] == 20 - len(rows)


def test_ties_count_against_the_query_and_small_galleries_are_marked():
    cache = random_cache(0, videos=7, width=512)
    cache.clips.embeddings[:] = cache.clips.embeddings[0, 0]
    result = retrieval(cache)
    assert (result["R@5"], result["MnR"], result["trivial"]) == (0, 7, ["R@10", "R@100"])
    assert grounding(cache)["corpus"]["R@10"] == 0


@pytest.mark.parametrize("analysis", [retrieval, grounding])
def test_a_nan_is_an_error(analysis):
    cache = random_cache(0)
    cache.clips.embeddings[3, 1, 0] = np.nan
    with pytest.raises(UserError, match="not finite"):
        analysis(cache)


def test_grounding_without_moments_is_an_error():
    cache = random_cache(0)
    cache.queries.windows[:] = np.nan
    with pytest.raises(UserError, match="start and end times"):
        grounding(cache)
