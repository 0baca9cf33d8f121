"""An event's semantic roles, the prompt that they make, and its verb-swapped negatives."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

MAX_EVENTS = 5  # a clip
SHARED_ROLES = {
    "direction": "ADir",
    "purpose": "APrp",
    "manner": "AMnr",
    "location": "ALoc",
    "goal": "AGol",
    "scene": "AScn",
}
PLACEHOLDERS = {"", "-", "unknown", "n/a", "none", "not applicable"}


class Role(NamedTuple):
    role: str  # VidSitu's short name: Arg0, Arg1, ..., or one of SHARED_ROLES' values
    name: str  # driver
    text: str  # man in a black uniform

    @property
    def numbered(self) -> bool:
        """Whether its name belongs to the verb."""
        return self.role.startswith("Arg")


@dataclass(frozen=True)
class Event:
    verb: str  # with its gloss, if any: drive (drive a vehicle)
    roles: tuple[Role, ...] = ()
    verb_id: str = ""  # drive.01
    votes: list[str] = field(default_factory=list)  # the verb ids that other annotators chose
    annotator: int = 0
    prompt: str | None = None  # in place of the template's

    @staticmethod
    def from_row(row: Mapping[Any, Any]) -> Event:
        """From a row of events.parquet."""
        roles = tuple(Role(**role) for role in row["roles"])
        prompt = row["prompt"] if isinstance(row["prompt"], str) else None
        return Event(row["verb"], roles, row["verb_id"], list(row["votes"]), row["annotator"], prompt or None)

    @property
    def lemma(self) -> str:
        return self.verb.split(" (")[0]

    @property
    def spoken_roles(self) -> list[Role]:
        return [role for role in self.roles if role.text.strip().lower() not in PLACEHOLDERS]

    def template(self) -> str:
        clauses = [f"{'' if n else 'the '}{role.name} is {role.text}" for n, role in enumerate(self.spoken_roles)]
        return " ".join(", ".join([f"In this photo, the action is {self.lemma}", *clauses]).split())


def parse_roles(phrases: Mapping[str, str]) -> tuple[Role, ...]:
    """Roles from VidSitu's keys, such as `Arg0 (tosser(s))`, or from plain names, which are numbered in order."""
    roles: list[Role] = []
    for key, text in phrases.items():
        coded = re.fullmatch(r"(Arg[\dM])\s*(?:\((.*)\))?", key.strip(), re.DOTALL)
        name = (coded[2] or coded[1]) if coded else key.strip().removesuffix(" of the Event").lower()
        if coded and coded[1] == "ArgM":
            role = next((short for word, short in SHARED_ROLES.items() if word in name), "AMod")
        else:
            role = coded[1] if coded else SHARED_ROLES.get(name, f"Arg{sum(each.numbered for each in roles)}")
        roles.append(Role(role, name, text))
    return tuple(roles)


class VerbSwapper:
    """Makes false twins of an event: another verb, with its own role names, over the same nouns."""

    def __init__(self, events: Iterable[Event]) -> None:
        self.names: defaultdict[str, dict[str, str]] = defaultdict(dict)  # verb -> numbered role -> its name
        seen: defaultdict[frozenset[str], set[str]] = defaultdict(set)
        for event in events:
            self.names[event.verb] |= {role.role: role.name for role in event.roles if role.numbered}
            seen[_arguments(event)].add(event.verb)
        self.seen_with = {arguments: sorted(verbs) for arguments, verbs in seen.items()}
        self._candidates: dict[tuple[str, frozenset[str], int], list[str]] = {}

    def swap(self, event: Event, count: int, random: np.random.Generator) -> list[Event]:
        """`count` twins with different lemmas, or as many as the known verbs allow."""
        verbs = self._verbs_for(event.lemma, _arguments(event), count)
        twins = []
        for index in random.choice(len(verbs), min(count, len(verbs)), replace=False):
            names = self.names[verbs[index]]
            roles = tuple(role._replace(name=names.get(role.role, role.name)) for role in event.spoken_roles)
            twins.append(replace(event, verb=verbs[index], roles=roles))
        return twins

    def _verbs_for(self, lemma: str, arguments: frozenset[str], count: int) -> list[str]:
        """Verbs seen with just these numbered arguments; if those are too few, ones that have them among others.

        Only where no verb has them all does it take those that lack the fewest. Such a twin keeps a role's old name.
        """

        def others(verbs: Iterable[str]) -> list[str]:
            return [verb for other, verb in {Event(verb).lemma: verb for verb in verbs}.items() if other != lemma]

        if (key := (lemma, arguments, count)) not in self._candidates:
            verbs = others(self.seen_with.get(arguments, []))
            if len(verbs) < count:
                lacking = {verb: len(arguments - self.names[verb].keys()) for verb in sorted(self.names)}
                fewest = min((lacking[verb] for verb in lacking if Event(verb).lemma != lemma), default=0)
                verbs = others(verb for verb in lacking if lacking[verb] <= fewest)
            self._candidates[key] = verbs
        return self._candidates[key]


def _arguments(event: Event) -> frozenset[str]:
    return frozenset(role.role for role in event.spoken_roles if role.numbered)
