"""What a labeller is asked about a clip, and how its answers become roles."""

import re
from typing import NamedTuple

MAX_WORDS = 10


class Ask(NamedTuple):
    role: str
    name: str
    question: str

    def about(self, action: str) -> str:
        return f"{self.question.format(action=action)} Answer in a few words."


QUESTIONS = (
    Ask("Arg0", "actor", "Someone here is {action}. Who is it, and what are they wearing?"),
    Ask("Arg1", "object", "Someone here is {action}. Which object or person are they acting on?"),
    Ask("Arg2", "instrument", "Someone here is {action}. Which tool, if any, are they holding?"),
    Ask("ADir", "direction", "Someone here is {action}. In which direction are they moving?"),
    Ask("AMnr", "manner", "Someone here is {action}. Which adverb describes how they do it?"),
    Ask("AScn", "scene", "Someone here is {action}. What kind of place are they in?"),
)

REFUSAL = re.compile(
    r"\b(sorry|cannot|can't|can not|unable|as an ai|not (possible|clear|visible|sure|shown|specified|provided)"
    r"|unclear|unknown|impossible|don't know|does not (show|provide))\b"
)
NOTHING = re.compile(r"(none|nothing|no one|nobody|no|yes|n/?a|not applicable|(there is )?no .*)?")
LEAD_IN = re.compile(
    r"^(answer: |(in|from) (the|this) (image|picture|photo),? |(the|this) (image|picture|photo) (shows|depicts) )*"
    r"(they are (in |at |holding |acting on |moving )?)?"
    r"((it|this|(the|this) (action|movement|activity|scene|tool|thing|manner|direction|person doing)\b.*?) "
    r"(is|takes place|happens) (being )?(done |performed |taking place )?(by |to |with )?)?"
)


def clean_answer(answer: str, action: str, role: str) -> tuple[str | None, str]:
    """A short phrase or nothing, and which of kept, cleaned, empty, refusing or rambling the answer was."""
    whole = " ".join(answer.lower().replace("’", "'").split()).strip(" .\"'*")  # noqa: RUF001
    first = re.split(r"[.!?;\n](?:\s|$)|\n", answer.lower().strip())[0]
    phrase = LEAD_IN.sub("", " ".join(first.split()).strip(" \"'*")).strip(" .,\"'*")
    if REFUSAL.search(whole):
        return None, "refusing"
    if role == "Arg0":  # "a woman is turning on a light"
        phrase = re.split(r" (?:is|are) (?!wearing)", phrase)[0]
    # Repeating the action says nothing, but part of it may well be the object: "paper" of "folding paper".
    words, verb = phrase.split(), action.lower().split()
    echo = set(words) <= set(verb) and (role != "Arg1" or words[:1] == verb[:1])
    if echo or NOTHING.fullmatch(phrase) or not re.search(r"\w\w", phrase):
        return None, "empty"
    if len(phrase.split()) > MAX_WORDS:
        phrase = phrase.split(",")[0]
    if len(phrase.split()) > MAX_WORDS:
        return None, "rambling"
    return phrase, "kept" if phrase == whole else "cleaned"
