"""ActivityNet Captions' metrics for dense captioning, as its evaluator of 2018 defines them."""

import contextlib
import io
import json
import re
import shutil
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ...common.console import progress
from ...common.errors import UserError
from ...common.extras import need
from ...common.formats import Json
from ..tables import Result, Table
from ..truth import Truth

IOUS = (0.3, 0.5, 0.7, 0.9)
MOST_EVENTS = 1000
NONSENSE = "abc123!@#"  # the evaluator's reference for a prediction that overlaps no event
SIGNATURE = '"details": "model-labelled, by prvr"'
WORD = re.compile(r"[^\W_]+(?=n't\b)|n't\b|'(?:s|re|ve|ll|d|m)\b|[^\W_]+(?:(?:[-/]|(?<=\d)[.,:](?=\d))[^\W_]+)*")


class Event(NamedTuple):
    start: float
    end: float
    sentence: str


Answers = list[list[Event]]  # for each video


def words(sentence: str) -> str:
    """In lower case and without punctuation, and split nearly as the evaluator's Penn Treebank tokeniser does."""
    return " ".join(WORD.findall(sentence.lower()))


def read_answers(submission: Json, truth: Truth, path: Path) -> Answers:
    answers, where = [[] for _ in range(len(truth.videos))], str(path)
    try:
        results = submission["results"]
        for row, (video, events) in zip(truth.video_rows(results, path, every=True), results.items()):
            where = f"{path}, {video}"
            for event in events[:MOST_EVENTS]:
                start, end = np.asarray_chkfinite(event["timestamp"], float).tolist()
                answers[row].append(Event(start, end, event["sentence"].strip()))
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise UserError(f"{where}: each event needs a sentence and a timestamp of [start, end] ({error!r}).") from None
    return answers


def submission_text(answers: Answers, truth: Truth) -> str:
    results = {
        name: [{"sentence": event.sentence, "timestamp": event[:2]} for event in events]
        for name, events in zip(truth.videos["id"], answers)
    }
    features = {"used": True, "details": "model-labelled, by prvr"}
    return json.dumps({"version": "VERSION 1.0", "external_data": features, "results": results})


def true_events(truth: Truth) -> Answers:
    events: Answers = [[] for _ in range(len(truth.videos))]
    for video, text, windows in zip(truth.video, truth.queries["text"], truth.windows):
        events[video] += [Event(start, end, text) for start, end in windows[~np.isnan(windows[:, 0])].tolist()]
    return events


def metrics(answers: Answers, truth: Truth, every: bool = True, meteor: bool = True) -> Result:
    """Each is a mean over videos, and then over the IoUs. Unless `every`, the only measure of text is CIDEr."""
    others = truth.videos["other_captions"] if "other_captions" in truth.videos else [""] * len(answers)
    seconds = [[Event(*event) for event in json.loads(stored or "[]")] for stored in others]
    judged = [(ours, [each for each in both if each]) for ours, *both in zip(answers, true_events(truth), seconds)]
    if not (judged := [(ours, references) for ours, references in judged if references]):
        raise UserError(f"No query of {truth} has a moment, so events cannot be scored. Give them start and end times.")
    scorers, rows = _text_scorers(every, meteor and every and bool(shutil.which("java"))), []
    with progress("Scoring captions", len(judged)) as advance:
        for ours, references in judged:
            rows.append([_video_scores(ours, references, iou, scorers) for iou in IOUS])
            advance(1)
    names = ["Recall", "Precision", *(name for names in scorers for name in names)]
    by_iou = dict(zip(names, (100 * np.array(rows).mean(0)).T.tolist()))
    result: Json = {name: float(np.mean(values)) for name, values in by_iou.items()}
    result |= {"by_iou": {name: dict(zip(map(str, IOUS), values)) for name, values in by_iou.items()}}
    result |= {"videos": len(judged), "references": 1 + any(seconds)}
    notes = ["Against both sets of references, as val_1 and val_2 are."] * any(seconds)
    notes += ["METEOR is left out, as it needs Java."] * (meteor and "METEOR" not in result)
    table = [[name, *values, result[name]] for name, values in by_iou.items()]
    return Result(result, Table(["Events, at IoU", *map(str, IOUS), "Mean"], table, notes, decimals=2))


def _text_scorers(every: bool, meteor: bool) -> dict[tuple[str, ...], Any]:
    def scorer(name: str) -> Any:
        return getattr(need(f"pycocoevalcap.{name}.{name}", "captions"), name.title())()

    names = {("CIDEr",): "cider"} | ({("METEOR",): "meteor"} if meteor else {})
    names |= {("ROUGE_L",): "rouge", ("Bleu_1", "Bleu_2", "Bleu_3", "Bleu_4"): "bleu"} if every else {}
    return {figures: scorer(name) for figures, name in names.items()}


def _video_scores(
    ours: list[Event], references: Answers, iou: float, scorers: dict[tuple[str, ...], Any]
) -> list[float]:
    if not ours:
        return [0.0] * (2 + sum(map(len, scorers)))
    overlaps = [_overlaps(ours, theirs) for theirs in references]
    scores = [max(float((each > iou).any(axis).mean()) for each in overlaps) for axis in (0, 1)]
    every, pairs = [event for theirs in references for event in theirs], []
    for event, row in zip(ours, np.hstack(overlaps)):
        matched = [words(every[column].sentence) for column in np.flatnonzero(row >= iou)]
        pairs += [(sentence, words(event.sentence)) for sentence in matched or [NONSENSE]]
    items = [{number: [pair[side]] for number, pair in enumerate(pairs)} for side in (0, 1)]
    with contextlib.redirect_stdout(io.StringIO()):  # BLEU prints its counts
        return scores + [value for scorer in scorers.values() for value in np.ravel(scorer.compute_score(*items)[0])]


def _overlaps(ours: list[Event], theirs: list[Event]) -> np.ndarray:
    """The evaluator's 1e-8 puts an overlap that lies on a threshold just under it."""
    one, other = np.array([event[:2] for event in ours])[:, None], np.array([event[:2] for event in theirs])
    low, high = np.minimum(one, other), np.maximum(one, other)
    return (low[..., 1] - high[..., 0]).clip(0) / (high[..., 1] - low[..., 0] + 1e-8)
