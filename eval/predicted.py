"""`predictions`: score anyone's file, with no videos and no model."""

import io
import zipfile
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pandas as pd

from ..common.errors import UserError
from ..common.files import read_text
from ..manifests.readers import parse_json, text_lines
from .bootstrap import scored_ranks
from .metrics import RETRIEVAL_KS
from .official import activitynet, qvhighlights, tvr
from .tables import Result
from .truth import Truth

SUFFIXES = (".npz", ".trec", ".run", ".txt", ".tsv", ".jsonl", ".json")
FORMS = "a score matrix (.npz), a TREC run (.trec), or a submission to QVHighlights, TVR or ActivityNet"


@dataclass(frozen=True)
class Predictions:
    kind: str
    ranks: np.ndarray | None = None  # [Q] of each query's own video; infinite where a list ends before it
    depth: float = np.inf  # the length of the shortest list that does
    of_qvhighlights: qvhighlights.Answers | None = None
    of_tvr: tvr.Answers | None = None
    of_activitynet: activitynet.Answers | None = None

    def notes(self) -> list[str]:
        if self.depth >= max(RETRIEVAL_KS):
            return []
        return [f"Some lists end after {self.depth:g} videos, so recalls beyond that may be too low."]


def predictions(file: str | Path, shards: str | Path, split: str = "val", meteor: bool = True) -> Result:
    """The official evaluator's figures for a submission, and retrieval's for scores or rankings."""
    truth = Truth.of_shards(shards, split)
    found = read_predictions(Path(file), truth)
    if found.of_qvhighlights:
        result = qvhighlights.metrics(found.of_qvhighlights, truth)
    elif found.of_activitynet:
        result = activitynet.metrics(found.of_activitynet, truth, meteor=meteor)
    elif found.of_tvr:
        result = tvr.metrics(found.of_tvr, truth)
    else:
        result = scored_ranks(np.asarray(found.ranks), truth.video, len(truth.videos))
    about = {"model": str(file), "score": found.kind, **truth.about(), "notes": found.notes()}
    return Result(result | about, *result.tables)


def read_predictions(path: Path, truth: Truth) -> Predictions:
    if not path.is_file():
        raise UserError(f"There is no file {path}. Give {FORMS}.")
    if (truth.video < 0).any():
        raise UserError(f"{truth} keeps its answers secret, so only its organisers can score {path}.")
    if (suffix := path.suffix.lower()) == ".npz":
        return _read_matrix(path, truth)
    if suffix not in (".json", ".jsonl"):
        return _read_trec(path, truth)
    if suffix == ".jsonl":
        content = [(f"{path}, line {number}", parse_json(path, line, number)) for number, line in text_lines(path)]
    elif isinstance(content := parse_json(path, read_text(path)), list):
        content = [(f"{path}, item {number}", item) for number, item in enumerate(content, 1)]
    match content:
        case [(_, {"pred_relevant_windows": _} | {"pred_saliency_scores": _}), *_]:
            answers = qvhighlights.read_answers(list(content), truth, path)
            return Predictions("a QVHighlights submission", of_qvhighlights=answers)
        case {"results": _}:
            return Predictions("dense captions", of_activitynet=activitynet.read_answers(content, truth, path))
        case {"video2idx": _} if content.keys() & set(tvr.TASKS):
            tasks = tvr.read_answers(content, truth, path)
            ranks = tvr.video_ranks(tasks, truth)
            depth = np.inf if ranks is None else _depth(ranks, (~np.isnan(tasks["VR"][..., 0])).sum(1))
            return Predictions("a TVR submission", ranks, depth, of_tvr=tasks)
    raise UserError(f"{path} has neither pred_relevant_windows, results, nor video2idx with a task. Give {FORMS}.")


def _read_matrix(path: Path, truth: Truth) -> Predictions:
    try:
        with np.load(path) as arrays:
            scores, queries, videos = (arrays[name] for name in ("scores", "query_ids", "video_ids"))
    except (KeyError, ValueError, OSError, EOFError, TypeError, zipfile.BadZipFile) as error:
        raise UserError(
            f"{path} cannot be read ({error}). Save it with np.savez(FILE, scores=, query_ids=, video_ids=), "
            "with the ids as arrays of str or int, and not of objects."
        ) from None
    if scores.shape != (queries.size, videos.size) or scores.dtype.kind not in "fiu":
        raise UserError(
            f"{path} has {queries.size:,} query_ids and {videos.size:,} video_ids, but its scores are "
            f"{scores.shape} of {scores.dtype}. Give a row of numbers for each query."
        )
    rows = truth.query_rows(queries.ravel().tolist(), path)
    column_of = np.argsort(truth.video_rows(videos.ravel().tolist(), path, every=True))
    if (unranked := np.isnan(scores).any(1)).any():
        raise UserError(f"{path}: some scores of query {queries.flat[unranked.argmax()]} are NaN. Mend them.")
    own = scores[np.arange(len(rows)), column_of[truth.video[rows]]]
    return Predictions("a score matrix", (scores >= own[:, None]).sum(1)[np.argsort(rows)])


def _read_trec(path: Path, truth: Truth) -> Predictions:
    """As in trec_eval, the scores give the order, and not the column of ranks."""
    try:
        run = pd.read_csv(
            io.StringIO(read_text(path)), sep=r"\s+", header=None, dtype=object, na_filter=False, quoting=3
        )
        queries, _, videos, _, scores, _ = (run[column] for column in run)
        scores = np.asarray_chkfinite(scores.to_numpy(), float)
    except ValueError:
        raise UserError(f"{path} does not have lines of 'QUERY Q0 VIDEO RANK SCORE NAME'. Give {FORMS}.") from None
    query = truth.query_rows(_decoded(queries, truth.queries["id"]), path, once=False)
    video = truth.video_rows(_decoded(videos, truth.videos["id"]), path)
    if (twice := pd.Series(query * len(truth.videos) + video).duplicated().to_numpy()).any():
        line = twice.argmax()
        raise UserError(f"{path}: query {queries[line]} lists {videos[line]} twice. Keep its best score alone.")
    own, right = np.full(len(truth.queries), np.nan), video == truth.video[query]
    own[query[right]] = scores[right]
    ranks = np.where(np.isnan(own), np.inf, np.bincount(query, scores >= own[query], len(own)))
    return Predictions("a TREC run", ranks, _depth(ranks, np.bincount(query)))


def _decoded(words: pd.Series, known: pd.Series) -> np.ndarray:
    """Our own runs percent-encode whitespace."""
    places, distinct = pd.factorize(words)
    ids = set(known)
    return np.array([unquote(word) if unquote(word) in ids else word for word in distinct], object)[places]


def _depth(ranks: np.ndarray, lengths: np.ndarray) -> float:
    return float(lengths[np.isinf(ranks)].astype(float).min(initial=np.inf))
