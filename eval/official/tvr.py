"""TVR: moments over the corpus (VCMR), moments in the right video (SVMR), and videos (VR)."""

import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ...common.errors import UserError
from ...common.formats import Json, as_number
from ..metrics import RETRIEVAL_KS, best_iou, first_ranks
from ..tables import Result, Table
from ..truth import Truth

TASKS, IOUS, TYPES = ("VCMR", "SVMR", "VR"), (0.5, 0.7), ("v", "t", "vt")
PREDICTIONS = 100

Answers = dict[str, np.ndarray]  # by task [Q,PREDICTIONS,4]: a row of the videos, start, end and score; then NaN


def read_answers(submission: Json, truth: Truth, path: Path) -> Answers:
    answers, where = {}, str(path)
    try:
        names = {float(index): name for name, index in submission["video2idx"].items()}
        if len(names) < len(submission["video2idx"]):
            raise UserError(f"{path}: video2idx gives two videos one index. Mend it.")
        for task in (task for task in TASKS if task in submission):
            items = submission[task]
            order = truth.query_rows((item["desc_id"] for item in items), where := f"{path}, {task}")
            predicted = answers[task] = np.full((len(items), PREDICTIONS, 4), np.nan)
            for query, item in zip(order, items):
                where = f"{path}, {task}, query {item['desc_id']}"
                given = np.array([each[:3] for each in item["predictions"][:PREDICTIONS]], float).reshape(-1, 3)
                predicted[query, : len(given), :3] = np.asarray_chkfinite(given)
            listed = ~np.isnan(predicted[..., 0])
            indices, places = np.unique(predicted[listed, 0], return_inverse=True)
            ids = [names.get(index, f"the index {index:g}") for index in indices.tolist()]
            predicted[listed, 0] = truth.video_rows(ids, f"{path}, {task}")[places]
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise UserError(
            f"{where}: this is not as TVR's evaluator takes it ({error!r}). Each query needs a desc_id, and "
            "predictions of [video index, start, end, score]."
        ) from None
    if "VR" in answers and (twice := (np.diff(np.sort(answers["VR"][..., 0])) == 0).any(1)).any():
        raise UserError(f"{path}, VR: query {truth.queries['id'].iat[twice.argmax()]} lists a video twice. Mend it.")
    return answers


def submission_parts(answers: Answers, truth: Truth) -> Iterator[str]:
    """A query at a time, as the whole would take gigabytes as Python's lists."""
    yield f'{{"video2idx": {json.dumps({name: row for row, name in enumerate(truth.videos["id"])})}'
    for task, predicted in answers.items():
        for row, (name, text, each) in enumerate(zip(truth.queries["id"], truth.queries["text"], predicted)):
            listed = [[int(video), *rest] for video, *rest in each[~np.isnan(each[:, 0])].tolist()]
            item = json.dumps({"desc_id": as_number(name), "desc": text, "predictions": listed}, separators=(",", ":"))
            yield (",\n" if row else f',\n"{task}": [\n') + item
        yield "]"
    yield "}\n"


def video_ranks(answers: Answers, truth: Truth) -> np.ndarray | None:
    return first_ranks(answers["VR"][..., 0] == truth.video[:, None]) if "VR" in answers else None


def metrics(answers: Answers, truth: Truth) -> Result:
    types = truth.queries["type"].to_numpy() if "type" in truth.queries else np.empty(0)
    groups = {kind: types == kind for kind in TYPES if kind in types}
    result: Json = {"queries": len(truth.queries)}
    rows = []
    for task, predicted in answers.items():
        whole, by_type = result.setdefault(task, {}), {}
        for prefix, ranks in _ranks(task, predicted, truth).items():
            label = f"{task}, IoU {prefix[:-1]}" if prefix else task
            whole |= (recall := _recalls(prefix, ranks))
            rows.append([label, *recall.values()])
            for kind, chosen in groups.items():
                by_type |= (recall := _recalls(f"{kind}-{prefix}", ranks[chosen]))
                rows.append([f"  type {kind}", *recall.values()])
        if groups:
            shares = " ".join(f"{kind} {round(100 * float(np.mean(types == kind)), 2)}" for kind in TYPES)
            result[f"{task}_by_type"] = by_type | {"desc_type_ratio": shares}
    notes = ["Types: v needs the video, t the subtitles, and vt both."] * bool(groups)
    return Result(result, Table(["TVR", *(f"R@{k}" for k in RETRIEVAL_KS)], rows, notes, decimals=2))


def _ranks(task: str, predicted: np.ndarray, truth: Truth) -> dict[str, np.ndarray]:
    """Of each query's first right prediction, by what the evaluator puts before a recall's name."""
    own = predicted[..., 0] == truth.video[:, None]
    if task == "VR":
        return {"": first_ranks(own)}
    if not truth.has_moments:
        raise UserError(f"No query of {truth} has a moment, so {task} cannot be scored. Prepare it with its labels.")
    # The evaluator works in float32, which decides the overlaps that lie on a threshold.
    ious = best_iou(predicted[..., 1:3].astype(np.float32), truth.windows.astype(np.float32))
    counted = own if task == "SVMR" else np.ones_like(own)
    return {f"{iou}-": first_ranks(own & (ious >= np.float32(iou)), counted) for iou in IOUS}


def _recalls(prefix: str, ranks: np.ndarray) -> dict[str, float]:
    return {f"{prefix}r{k}": float(np.round(100 * np.mean(ranks <= k), 2)) for k in RETRIEVAL_KS}
