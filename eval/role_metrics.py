"""Verb and role metrics, as VidSitu's evaluator defines them."""

from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np

from ..common.extras import need
from ..common.formats import Json
from ..manifests.events import Event

VOTES, REFERENCES = 10, 3
SCORED_ROLES = ("Arg0", "Arg1", "Arg2", "ALoc", "AScn")
MIN_EVENTS_A_VERB = 10


@dataclass(frozen=True)
class Prediction:
    verbs: list[str]  # ids, best first
    roles: dict[str, str]  # by short name


def verb_metrics(predictions: list[Prediction], told: list[list[Event]]) -> Json:
    """Accuracy: any of the top k was voted for. Recall: averaged over verbs that two voters chose in ten events.

    An event without votes has its annotators' verbs in their place, each of which counts as agreed on.
    """
    right: dict[int, list[bool]] = {1: [], 5: []}
    recalled: defaultdict[str, list[bool]] = defaultdict(list)
    for prediction, events in zip(predictions, told, strict=True):
        votes = Counter(events[0].votes[:VOTES] or [event.verb_id for event in events] * 2)
        for k, outcomes in right.items():
            outcomes.append(any(verb in votes for verb in prediction.verbs[:k]))
        for verb in (verb for verb, count in votes.items() if count >= 2):
            recalled[verb].append(verb in prediction.verbs[:5])
    common = [np.mean(outcomes) for outcomes in recalled.values() if len(outcomes) >= MIN_EVENTS_A_VERB]
    accuracies = {f"Acc@{k}": 100 * float(np.mean(outcomes)) for k, outcomes in right.items()}
    return accuracies | {"Recall@5": 100 * float(np.mean(common)) if common else None}


def role_metrics(predictions: list[Prediction], told: list[list[Event]]) -> Json:
    """An item is an event's role, with up to three references. Each group's CIDEr has its own word frequencies."""
    cider = need("pycocoevalcap.cider.cider", "situations").Cider()
    rouge = need("pycocoevalcap.rouge.rouge", "situations").Rouge()
    guesses, references = [], []
    by_verb: defaultdict[str, list[int]] = defaultdict(list)
    by_role: defaultdict[str, list[int]] = defaultdict(list)
    for prediction, events in zip(predictions, told, strict=True):
        for role in (role for role in events[0].roles if role.role in SCORED_ROLES and role.text.strip()):
            by_verb[events[0].verb_id].append(len(guesses))
            by_role[role.role].append(len(guesses))
            guesses.append([prediction.roles.get(role.role, "")])
            references.append(
                [each.text for event in events[:REFERENCES] for each in event.roles if each[:2] == role[:2]]
            )

    def score(scorer: object, items: range | list[int]) -> float:
        chosen = [{item: texts[item] for item in items} for texts in (references, guesses)]
        return 100 * float(scorer.compute_score(*chosen)[0]) if items else 0.0  # pyright: ignore

    roles = {role: score(cider, items) for role, items in sorted(by_role.items())}
    return {
        "CIDEr": score(cider, range(len(guesses))),
        "CIDEr_by_verb": float(np.mean([score(cider, items) for items in by_verb.values()] or [0])),
        "CIDEr_by_role": float(np.mean([*roles.values()] or [0])),
        "ROUGE-L": score(rouge, range(len(guesses))),
        "roles": roles,
    }
