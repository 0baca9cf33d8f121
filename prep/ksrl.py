"""K-SRL: clips with an action label, whose roles a vision-language model fills in."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from ..common.console import progress, say
from ..common.errors import UserError
from ..common.formats import digest
from ..manifests.events import Event, Role
from ..manifests.readers import read_annotations
from ..manifests.records import Record, make_record
from ..manifests.splits import ensure_val
from .answers import QUESTIONS, clean_answer
from .media import walk_media
from .output import Output
from .samples import decode_sample

DEFAULT_LABELLER = "llava-hf/llava-v1.6-mistral-7b-hf"
ANSWERS = "answers.jsonl"
FIELDS = ("labeller", "source", "question", "answer")
QUESTIONS_AT_ONCE = 384


@dataclass(frozen=True)
class Labelling:
    limit: int = 40_000
    labeller: str | None = None
    endpoint: str | None = None
    labels: Path | str | None = None  # events that the user already has, in place of asking
    from_folders: bool = False


def records_from_folders(root: Path) -> list[Record]:
    """A clip's action is the name of the folder that it is in."""
    records = []
    for path in walk_media(root):
        if path.is_file() and len((relative := path.relative_to(root)).parts) > 1:
            verb = path.parent.name.replace("_", " ")
            records.append(make_record(str(path), video=relative.as_posix(), verb=verb, roles={}, split="train"))
    if not records:
        raise UserError(f"{root} has no clips in subfolders. Sort them as ACTION/CLIP.mp4.")
    return records


def choose_clips(records: list[Record], labelling: Labelling) -> list[Record]:
    """Take a clip of each action in turn, so that a larger limit keeps all that a smaller one chose."""
    if labelling.labels:
        known = {each.video_id: each.event for each in read_annotations(Path(labelling.labels)) if each.event}
        records = [with_event(record, event) for record in records if (event := known.get(record.video_id))]
        if not records:
            raise UserError(f"{labelling.labels} has no event for any of these clips. Check its 'video' values.")
    taken: Counter[str] = Counter()
    turns = {}
    for record in sorted({each.video_id: each for each in records}.values(), key=lambda each: digest(each.video_id)):
        assert record.event
        taken[record.event.verb] += 1
        turns[taken[record.event.verb], digest(record.event.verb)] = record
    chosen = [turns[turn] for turn in sorted(turns)[: labelling.limit]]
    for note in ensure_val(chosen) if labelling.from_folders and len(chosen) >= 10 else []:
        say(f"Note: {note}.")
    return chosen


def with_event(record: Record, event: Event) -> Record:
    return replace(record, event=event, text=event.prompt or event.template())


def label(records: list[Record], output: Output, labelling: Labelling, overwrite: bool) -> list[Record]:
    """Give packed clips their roles, asking only what the folder's answers do not hold yet."""
    if labelling.labels:
        by = f"model-labelled by {labelling.labeller}, " if labelling.labeller else ""
        output.notes["labels"] = f"{by}imported from {Path(labelling.labels).name}"
        return records
    name, log = labelling.labeller or DEFAULT_LABELLER, output.folder / ANSWERS
    answers = _read_answers(log)
    if (others := {key[0] for key in answers}) and name not in others and not overwrite:
        raise UserError(f"{output.folder} was labelled by {min(others)}. Name that --labeller, or pass --overwrite.")
    sources, actions = output.store.sources(), {each.video_id: each.event.verb for each in records if each.event}
    keys = {
        video: [(name, source, ask.about(actions[video[1]])) for ask in QUESTIONS] for video, source in sources.items()
    }
    left = {video for video, asked in keys.items() if any(key not in answers for key in asked)}

    def questions() -> Iterator[tuple[tuple[str, str, str], bytes]]:
        for entry, sample in output.store.first_samples(left):
            jpegs = decode_sample(sample)[1]
            asked = [(name, entry.source, ask.about(actions[entry.video_id])) for ask in QUESTIONS]
            yield from ((key, bytes(jpegs[len(jpegs) // 2])) for key in asked if key not in answers)

    if left:
        from .labellers import endpoint_labeller, local_labeller

        say(f"Asking {name} about {len(left):,} clips" + (f", at {labelling.endpoint}." if labelling.endpoint else "."))
        ask = endpoint_labeller(name, labelling.endpoint) if labelling.endpoint else local_labeller(name)
        total, waiting = sum(key not in answers for video in left for key in keys[video]), questions()
        with log.open("a", encoding="utf-8") as file, progress("Labelling", total) as advance:
            file.write("\n")  # a kill may have left half a line
            while some := list(islice(waiting, QUESTIONS_AT_ONCE)):
                for index, answer in ask([(jpeg, key[2]) for key, jpeg in some]):
                    answers[key := some[index][0]] = answer
                    print(json.dumps(dict(zip(FIELDS, (*key, answer)))), file=file, flush=True)
                    advance(1)

    outcomes: Counter[str] = Counter()
    roles: defaultdict[str, list[Role]] = defaultdict(list)
    for (_, video_id), asked in sorted(keys.items()):
        for question, key in zip(QUESTIONS, asked):
            phrase, outcome = clean_answer(answers[key], actions[video_id], question.role)
            outcomes[outcome] += 1
            roles[video_id] += [Role(question.role, question.name, phrase)] if phrase else []
    output.notes |= {"labels": f"model-labelled by {name}", "answers": dict(sorted(outcomes.items()))}
    say(f"Answers: {', '.join(f'{count:,} {outcome}' for outcome, count in outcomes.most_common())}.")
    return [with_event(each, replace(each.event, roles=tuple(roles[each.video_id]))) for each in records if each.event]


def _read_answers(log: Path) -> dict[tuple[str, str, str], str]:
    answers = {}
    for line in log.read_bytes().splitlines() if log.exists() else []:
        try:
            labeller, source, question, answer = map(json.loads(line).get, FIELDS)
        except ValueError:
            continue
        answers[labeller, source, question] = answer
    return answers
