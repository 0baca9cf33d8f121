"""Retrieval: where does each query's own video rank?"""

from dataclasses import asdict
from itertools import pairwise

import numpy as np
import torch

from ..common.formats import Json
from ..model.scorers import built_in_scorer
from ..model.spec import Scoring
from .bootstrap import interval, resampled_means
from .gallery import Gallery, Scored, as_gallery
from .grid import TEMPERATURES, THRESHOLDS, TOP_KS
from .metrics import HIT_NAMES, covered_seconds, hits, retrieval_metrics, trivial_recalls
from .ranks import first_right

SHARE_EDGES = (0, 10, 20, 40, 100)  # percent


def retrieval(source: Scored, intervals: bool = True) -> Json:
    gallery = as_gallery(source)
    ranks = gallery.ranks
    videos = len(gallery.cache.videos)
    result: Json = retrieval_metrics(ranks) | {
        "videos": videos,
        "queries": len(ranks),
        "trivial": trivial_recalls(videos),
    }
    if gallery.cache.data.pooling:  # on trimmed clips, the protocols report both directions
        trivial = trivial_recalls(len(ranks))
        result["video_to_text"] = retrieval_metrics(query_ranks(gallery)) | {"trivial": trivial}
    if intervals:
        result["intervals"] = dict(zip(HIT_NAMES, interval(resampled_means(hits(ranks), gallery.cache.queries.video))))
    return result


def query_ranks(gallery: Gallery) -> np.ndarray:
    """[V]. Where each video's best own query ranks among all queries."""
    video, ranks = torch.tensor(gallery.cache.queries.video, device=gallery.device)[:, None], []
    for block in gallery.blocks():
        scores = gallery.video_scores(block, gallery.queries, [gallery.scorer])[0]
        own = video == torch.arange(block.videos.start, block.videos.stop, device=gallery.device)
        ranks.append(first_right(scores.T, own.T)[1])
    return torch.cat(ranks).cpu().numpy()


def sweep(source: Scored) -> Json:
    """SumR and its parts for a grid of scorings, on the embeddings as they are."""
    gallery = as_gallery(source)
    ks = [k for k in TOP_KS if 1 < k <= gallery.cache.clips.times.shape[1]]
    scorings = [Scoring(1), *(Scoring(k, temperature) for k in ks for temperature in TEMPERATURES)]
    scorings += [Scoring(1, gallery.scoring.temperature, threshold) for threshold in THRESHOLDS]
    cells = zip(scorings, gallery.ranks_under(list(map(built_in_scorer, scorings))))
    return {"cells": [asdict(scoring) | retrieval_metrics(ranks) for scoring, ranks in cells]}


def breakdown(source: Scored) -> Json:
    """Recall by the share of its video that a query's moments cover, and by its type where it has one."""
    gallery = as_gallery(source)
    queries, ranks = gallery.cache.queries, gallery.ranks
    share = covered_seconds(queries.windows) / gallery.cache.videos["duration"].to_numpy()[queries.video]
    bins = np.searchsorted(SHARE_EDGES[1:-1], 100 * share - 1e-9)
    names = np.array([f"{low}-{high}%" for low, high in pairwise(SHARE_EDGES)])
    groups = {"share": np.where(queries.timed, names[bins], "no moment")}
    if "type" in queries.table:
        groups["type"] = queries.table["type"].replace("", "no type").to_numpy()
    return {
        kind: {
            str(label): retrieval_metrics(ranks[labels == label]) | {"queries": int((labels == label).sum())}
            for label in np.unique(labels)
        }
        for kind, labels in groups.items()
    }
