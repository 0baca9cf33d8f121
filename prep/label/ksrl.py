"""K-SRL: clips with an action label, whose roles a vision-language model fills in."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from ...common.console import progress, say
from ...common.errors import UserError
from ...common.formats import Json, digest
from ...dataset.samples import decode_sample
from ...manifests.benchmarks import Benchmark
from ...manifests.events import Event, Role
from ...manifests.readers import read_annotations
from ...manifests.records import Record, make_record
from ...video.files import video_files
from ...video.fingerprints import glance_in
from ..finding import find_media
from ..output import Output
from ..shards import read_sample
from .answers import QUESTIONS, clean_answer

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


def labelling_for(benchmark: Benchmark, options: Json) -> Labelling | None:
    if unknown := options.keys() - (Labelling.__annotations__.keys() if benchmark.model_labelled else set()):
        raise UserError(f"--{min(unknown).replace('_', '-')} is not an option of prvr-prep {benchmark.name}.")
    return Labelling(**options) if benchmark.model_labelled else None


def records_from_folders(root: Path) -> list[Record]:
    """A clip's action is the name of the folder that it is in."""
    records = []
    for path in video_files(root):
        if len((relative := path.relative_to(root)).parts) > 1:
            verb = path.parent.name.replace("_", " ")
            records.append(make_record(str(path), video=relative.as_posix(), verb=verb, roles={}, split="train"))
    if not records:
        raise UserError(f"{root} has no clips in subfolders. Sort them as ACTION/CLIP.mp4.")
    return records


def choose_clips(
    read: Callable[[], list[Record]], root: Path, labelling: Labelling, only_at_hand: bool
) -> list[Record]:
    """Take a clip of each action in turn, so that a larger limit keeps all that a smaller one chose."""
    records = records_from_folders(root) if labelling.from_folders else read()
    at_hand = find_media(root, (record.video_id for record in records)) if only_at_hand else {}
    records = [record for record in records if record.video_id in at_hand] or records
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
    return [replace(record, drawn=labelling.from_folders and len(chosen) >= 10) for record in chosen]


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
    actions, keys = {each.video_id: each.event.verb for each in records if each.event}, {}
    for video, (_, (entry, *_)) in output.store.places().items():
        asked = [ask.about(actions[video[1]]) for ask in QUESTIONS]
        earlier = entry.source.replace(entry.content, glance_in(entry.content))  # as version 0.1.0 filed its answers
        keys[video] = [(name, earlier if (name, earlier, each) in answers else entry.source, each) for each in asked]
    left = {video for video, asked in keys.items() if any(key not in answers for key in asked)}

    def questions() -> Iterator[tuple[tuple[str, str, str], bytes]]:
        for video, (path, entries) in output.store.places().items():
            if video in left:
                jpegs = decode_sample(read_sample(path, entries[0]))[1]
                yield from ((key, bytes(jpegs[len(jpegs) // 2])) for key in keys[video] if key not in answers)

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
