"""Retrieval: where does each query's own video rank?"""

from dataclasses import asdict
from itertools import pairwise

import numpy as np
import torch

from ..cache.contents import ALL
from ..model.scorers import built_in_scorer
from ..model.spec import Scoring
from .bootstrap import scored_ranks
from .gallery import Gallery, Scored, as_gallery
from .grid import TEMPERATURES, THRESHOLDS, TOP_KS
from .metrics import covered_seconds, retrieval_metrics, trivial_recalls
from .ranks import first_right
from .tables import Result, breakdown_tables, sweep_tables

SHARE_EDGES = (0, 10, 20, 40, 100)  # percent


def retrieval(source: Scored, intervals: bool = True) -> Result:
    gallery, more = as_gallery(source), {}
    if gallery.cache.data.pooling:  # on trimmed clips, the protocols report both directions
        trivial = trivial_recalls(len(gallery.ranks))
        more["video_to_text"] = retrieval_metrics(query_ranks(gallery)) | {"trivial": trivial}
    return scored_ranks(gallery.ranks, gallery.cache.queries.video, len(gallery.cache.videos), intervals, **more)


def query_ranks(gallery: Gallery) -> np.ndarray:
    """[V]. Where each video's best own query ranks among all queries."""
    video, ranks = torch.tensor(gallery.cache.queries.video, device=gallery.device)[:, None], []
    for block in gallery.blocks():
        scores = gallery.video_scores(block, ALL, [gallery.scorer])[0]
        own = video == torch.arange(block.videos.start, block.videos.stop, device=gallery.device)
        ranks.append(first_right(scores.T, own.T)[1])
    return torch.cat(ranks).cpu().numpy()


def sweep(source: Scored) -> Result:
    """SumR and its parts for a grid of scorings, on the embeddings as they are."""
    gallery = as_gallery(source)
    ks = [k for k in TOP_KS if 1 < k <= gallery.cache.clips.times.shape[1]]
    scorings = [Scoring(1), *(Scoring(k, temperature) for k in ks for temperature in TEMPERATURES)]
    scorings += [Scoring(1, gallery.scoring.temperature, threshold) for threshold in THRESHOLDS]
    cells = zip(scorings, gallery.ranks_under(list(map(built_in_scorer, scorings))))
    result = {"cells": [asdict(scoring) | retrieval_metrics(ranks) for scoring, ranks in cells]}
    return Result(result, *sweep_tables(result))


def breakdown(source: Scored) -> Result:
    """Recall by the share of its video that a query's moments cover, and by its type where it has one."""
    gallery = as_gallery(source)
    queries, ranks = gallery.cache.queries, gallery.ranks
    share = covered_seconds(queries.windows) / gallery.cache.videos["duration"].to_numpy()[queries.video]
    bins = np.searchsorted(SHARE_EDGES[1:-1], 100 * share - 1e-9)
    names = np.array([f"{low}-{high}%" for low, high in pairwise(SHARE_EDGES)])
    groups = {"share": np.where(queries.timed, names[bins], "no moment")}
    if "type" in queries.table:
        groups["type"] = queries.table["type"].replace("", "no type").to_numpy()
    result = {
        kind: {
            str(label): retrieval_metrics(ranks[labels == label]) | {"queries": int((labels == label).sum())}
            for label in np.unique(labels)
        }
        for kind, labels in groups.items()
    }
    return Result(result, *breakdown_tables(result))
