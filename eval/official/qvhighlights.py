"""QVHighlights: moment retrieval and highlight detection, within each query's own video."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ...common.errors import UserError
from ...common.formats import Json, as_number
from ..metrics import best_iou
from ..tables import Result, Table
from ..truth import Truth

IOUS = np.linspace(0.5, 0.95, 10).round(2)
LENGTHS = {"full": (0, np.inf), "short": (0, 10), "middle": (10, 30), "long": (30, 150)}  # of a moment, in seconds
LEVELS = {"Fair": 2, "Good": 3, "VeryGood": 4}  # the least rating of a highlight
WINDOWS, RATED_SECONDS = 10, 2
SIGNATURE = '"made_by": "prvr"'  # the evaluator passes over other keys


@dataclass(frozen=True)
class Answers:
    """In the order of the queries."""

    windows: np.ndarray | None  # [Q,WINDOWS,3]: start, end and score, padded with NaN
    saliency: list[np.ndarray] | None  # a score for each 2 s


def read_answers(rows: list[tuple[str, Any]], truth: Truth, path: Path) -> Answers:
    """From the lines of a submission, each with its place."""
    windows, saliency = np.full((len(rows), WINDOWS, 3), np.nan), [np.empty(0)] * len(rows)
    order = truth.query_rows((row.get("qid") if isinstance(row, dict) else None for _, row in rows), path)
    has_windows, has_saliency = (name in rows[0][1] for name in ("pred_relevant_windows", "pred_saliency_scores"))
    names = truth.videos["id"].to_numpy()[truth.video[order]]
    for query, name, (where, row) in zip(order, names, rows):
        if str(row.get("vid", name)) != name:
            raise UserError(f"{where}: in {truth}, this query is about {name}, not {row['vid']}. Check --shards.")
        if has_windows:
            given = _numbers(where, row, "pred_relevant_windows", (3,))[:WINDOWS]
            windows[query, : len(given)] = given
        if has_saliency:
            saliency[query] = _numbers(where, row, "pred_saliency_scores", ())
    return Answers(windows if has_windows else None, saliency if has_saliency else None)


def _numbers(where: str, row: Json, name: str, shape: tuple[int, ...]) -> np.ndarray:
    try:
        values = np.array(row[name], float)
        if len(values) and values.shape[1:] == shape and np.isfinite(values).all():
            return values
    except KeyError, TypeError, ValueError:
        pass
    raise UserError(f"{where}: {name} must be a list of {'[start, end, score]' if shape else 'numbers'}. Mend it.")


def submission_lines(answers: Answers, truth: Truth) -> str:
    assert answers.windows is not None and answers.saliency is not None
    names = truth.videos["id"].to_numpy()[truth.video]
    return "".join(
        json.dumps(
            {"qid": as_number(name), "query": text, "vid": video}
            | {
                "pred_relevant_windows": windows[~np.isnan(windows[:, 0])].tolist(),
                "pred_saliency_scores": scores.tolist(),
            }
            | {"made_by": "prvr"}
        )
        + "\n"
        for name, text, video, windows, scores in zip(
            truth.queries["id"], truth.queries["text"], names, answers.windows, answers.saliency
        )
    )


def query_scores(answers: Answers, truth: Truth) -> dict[str, np.ndarray]:
    """What each query adds to each metric, in percent: [Q], or [Q,IOUS]. NaN where it does not count."""
    if not truth.has_moments:
        raise UserError(f"No query of {truth} has a moment, so nothing can be scored. Prepare it with its labels.")
    scores, lengths = {}, np.diff(truth.windows)
    for name, (above, up_to) in LENGTHS.items() if answers.windows is not None else ():
        assert answers.windows is not None
        windows = np.where((lengths > above) & (lengths <= up_to), truth.windows, np.nan)
        counted = np.where(np.isnan(windows[..., 0]).all(1, keepdims=True), np.nan, 100)
        scores[f"MR-{name}-mAP"] = counted * _moment_precision(answers.windows, windows)
        scores[f"MR-{name}-R1"] = counted * (best_iou(answers.windows[:, :1, :2], windows) >= IOUS)
    if answers.saliency is not None and "saliency" in truth.queries:
        rated = zip(answers.saliency, truth.queries["saliency"], truth.videos["duration"].to_numpy()[truth.video])
        each = 100 * np.array([_highlight_scores(*row) for row in rated])
        for number, level in enumerate(LEVELS):
            scores[f"HL-min-{level}-mAP"], scores[f"HL-min-{level}-Hit1"] = each[:, :, number].T
    if not scores:
        raise UserError(f"{truth} has no ratings of saliency. Run its prvr-prep command again, which packs nothing.")
    return scores


def headlines(scores: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """[Q] for each figure of the evaluator's summary."""
    brief = {}
    if "MR-full-mAP" in scores:
        brief = {f"MR-full-R1@{iou}": scores["MR-full-R1"][:, iou == IOUS][:, 0] for iou in (0.5, 0.7)}
        brief |= {f"MR-full-mAP@{iou}": scores["MR-full-mAP"][:, iou == IOUS][:, 0] for iou in (0.5, 0.75)}
        brief |= {f"MR-{name}-mAP": scores[f"MR-{name}-mAP"].mean(1) for name in LENGTHS}
    return brief | {name: values for name, values in scores.items() if name.startswith("HL")}


def metrics(answers: Answers, truth: Truth) -> Result:
    """The evaluator's whole output, with its summary at the top level too."""
    scores = query_scores(answers, truth)
    brief = {name: _mean(values) for name, values in headlines(scores).items()}
    result: Json = brief | {"brief": brief, "queries": len(truth.queries)}
    shown = []
    if answers.windows is not None:
        for name in LENGTHS:
            by_iou = {
                f"MR-{kind}": {
                    str(iou): _mean(values) for iou, values in zip(IOUS.tolist(), scores[f"MR-{name}-{kind}"].T)
                }
                for kind in ("mAP", "R1")
            }
            by_iou["MR-mAP"]["average"] = brief[f"MR-{name}-mAP"]
            result[name] = by_iou
        columns = [("R1", "0.5"), ("R1", "0.7"), ("mAP", "0.5"), ("mAP", "0.75"), ("mAP", "average")]
        rows = [[name, *(result[name][f"MR-{kind}"][iou] for kind, iou in columns)] for name in LENGTHS]
        shown.append(Table(["Moments", "R1@0.5", "R1@0.7", "mAP@0.5", "mAP@0.75", "mAP"], rows, decimals=2))
    if "HL-min-Fair-mAP" in brief:
        for level in LEVELS:
            result[f"HL-min-{level}"] = {f"HL-{kind}": brief[f"HL-min-{level}-{kind}"] for kind in ("mAP", "Hit1")}
        rows = [[f"at least {level}", *result[f"HL-min-{level}"].values()] for level in LEVELS]
        shown.append(Table(["Highlights", "mAP", "HIT@1"], rows, decimals=2))
    elif answers.saliency is not None:
        shown[0].notes.append("Highlights are not scored, as these annotations have no ratings of saliency.")
    return Result(result, *shown)


def _mean(values: np.ndarray) -> float | None:
    counted = values[~np.isnan(values)]
    return round(float(counted.mean()), 2) if len(counted) else None


def _moment_precision(predicted: np.ndarray, true: np.ndarray) -> np.ndarray:
    """[Q,IOUS] interpolated average precisions. From the best score down, a window takes the closest free moment."""
    order = np.argsort(-predicted[..., 2], axis=1, kind="stable")
    ours, theirs = np.take_along_axis(predicted, order[..., None], 1)[:, :, None, :2], true[:, None, ::-1]
    shared = (np.minimum(ours[..., 1], theirs[..., 1]) - np.maximum(ours[..., 0], theirs[..., 0])).clip(0)
    ious = np.nan_to_num(shared / (np.diff(ours)[..., 0] + np.diff(theirs)[..., 0] - shared))  # [Q,WINDOWS,W]
    taken, hits = np.zeros((len(true), len(IOUS), true.shape[1]), bool), []
    for window in ious.transpose(1, 0, 2):
        free = np.where(taken, 0, window[:, None])
        hits.append(free.max(2) >= IOUS)
        taken |= hits[-1][..., None] & (free.argmax(2)[..., None] == np.arange(true.shape[1]))
    right = np.stack(hits, -1)
    precisions = _best_from_here_on(right.cumsum(-1) / np.arange(1, WINDOWS + 1))
    return (right * precisions).sum(-1) / np.maximum(1, (~np.isnan(true[..., 0])).sum(1, keepdims=True))


def _highlight_scores(predicted: np.ndarray, stored: object, duration: float) -> np.ndarray:
    """[2,LEVELS]: the annotators' mean average precision, and whether any of them rated the best 2 s that highly."""
    if not (isinstance(stored, str) and stored):
        return np.full((2, len(LEVELS)), np.nan)
    rated = np.array(json.loads(stored))
    ratings = np.zeros((max(int(np.nan_to_num(duration) / RATED_SECONDS), rated[:, 0].max() + 1), 3))
    ratings[rated[:, 0]] = rated[:, 1:]
    right = np.array([*LEVELS.values()])[:, None, None] <= ratings.T  # [LEVELS,annotators,clips]
    hit = right[..., predicted.argmax() : predicted.argmax() + 1].any((1, 2))
    scores = np.pad(predicted, (0, len(ratings)))[: len(ratings)]
    order = np.argsort(-scores, kind="stable")
    cuts = np.flatnonzero(np.diff(scores[order], append=-np.inf))  # equal scores come in together
    found = right[..., order].cumsum(-1)[..., cuts]
    gains = np.diff(found, prepend=0) > 0
    precision = (gains * _best_from_here_on(found / (cuts + 1))).sum(-1) / np.maximum(1, gains.sum(-1))
    return np.array([precision.mean(1), hit])


def _best_from_here_on(precisions: np.ndarray) -> np.ndarray:
    return np.maximum.accumulate(precisions[..., ::-1], axis=-1)[..., ::-1]
