"""Results as tables, the same for a terminal and for a page."""

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from html import escape as html_escape
from typing import Any

from ..common.console import counted, format_cell, show, show_table
from ..common.formats import Json
from .grid import TEMPERATURES

RETRIEVAL_COLUMNS = ["R@1", "R@5", "R@10", "R@100", "SumR", "MdR", "MnR"]
PLACES = {"over the corpus": "corpus", "within the video": "within_video"}


@dataclass(frozen=True)
class Table:
    header: list[str]
    rows: list[list[Any]]
    notes: list[str] = field(default_factory=list)
    decimals: int = 1

    def show(self) -> None:
        header, *rows = self._cells(str)
        show_table(header, rows)
        for note in self.notes:
            show(note)

    def markdown(self) -> str:
        rows = self._cells(lambda text: re.sub(r"([\\|*_`<\[])", r"\\\1", text))
        rows.insert(1, ["---", *["---:"] * (len(self.header) - 1)])
        return "\n".join([*(f"| {' | '.join(row)} |" for row in rows), *(f"\n{note}" for note in self.notes)])

    def html(self) -> str:
        header, *rows = self._cells(html_escape)
        lines = [
            f"<tr><th>{'</th><th>'.join(header)}</th></tr>",
            *(f"<tr><td>{'</td><td>'.join(row)}</td></tr>" for row in rows),
        ]
        return f"<table>{''.join(lines)}</table>" + "".join(f"<p>{html_escape(note)}</p>" for note in self.notes)

    _repr_html_ = html  # for notebooks

    def _cells(self, escape: Callable[[str], str]) -> list[list[str]]:
        return [[escape(format_cell(value, self.decimals)) for value in row] for row in (self.header, *self.rows)]


class Result(dict[str, Any]):
    """An analysis's figures. A notebook shows them as its tables."""

    def __init__(self, figures: Json, *tables: Table) -> None:
        super().__init__(figures)
        self.tables = tables

    def _repr_html_(self) -> str | None:
        return "".join(table.html() for table in self.tables) or None


def retrieval_table(results: dict[str, Json], title: str = "Retrieval") -> Table:
    first = next(iter(results.values()))
    header, notes = _mark_trivial(RETRIEVAL_COLUMNS, first["trivial"])
    rows = []
    for label, result in results.items():
        rows.append([label, *(result[name] for name in RETRIEVAL_COLUMNS)])
        for side, name in enumerate(["  95%: from", "  to"] if "intervals" in result else []):
            rows.append([name, *(bounds[side] for bounds in result["intervals"].values()), None, None])
        if back := result.get("video_to_text"):
            rows.append(["  video to text", *(back[name] for name in RETRIEVAL_COLUMNS)])
    return Table([title, *header], rows, notes)


def events_table(results: dict[str, Json], title: str = "Events to prompts") -> Table:
    names = [*RETRIEVAL_COLUMNS[:5], "verb_swap"]
    header, notes = _mark_trivial([*names[:-1], "Verb"], next(iter(results.values()))["trivial"])
    notes.append("Verb: how often an event prefers its prompt to one with another verb. Chance is 50.")
    return Table([title, *header], [[label, *map(result.get, names)] for label, result in results.items()], notes)


def velociti_table(result: Json) -> Table:
    rows: list[list[object]] = [[test, result["pairs"][test], score] for test, score in result["accuracy"].items()]
    return Table(
        ["VELOCITI", "Pairs", "Accuracy"],
        [*rows, ["mean", None, result["mean"]]],
        ["Chance is 50. The mean leaves out the control test."],
    )


def situations_table(results: dict[str, Json], title: str = "Situations") -> Table:
    names = ["Acc@1", "Acc@5", "Recall@5", "CIDEr", "CIDEr_by_verb", "CIDEr_by_role", "ROUGE-L"]
    rows: list[list[object]] = [[name.replace("_", " "), *(each[name] for each in results.values())] for name in names]
    return Table([title, *results], rows)


def comparison_table(result: Json) -> Table:
    datasets, first = result["datasets"], result["rows"][0]
    names = list(first["intervals"])
    main = names[-1]
    header, notes = _mark_trivial(names, result["trivial"])
    several, seeded = len(datasets) > 1, any(row["seed_sd"] is not None for row in result["rows"])
    header += [each["dataset"] for each in datasets] * several + ["Seeds", "SD"] * seeded + ["Gain", "95%"]
    rows = []
    for row in result["rows"]:
        low, high = row["difference_intervals"][main]
        gain = [None, None] if row is first else [f"{row['differences'][main]:+.1f}", f"{low:+.1f} to {high:+.1f}"]
        extra = row[f"{main}_by_dataset"] * several + [row["seeds"], row["seed_sd"]] * seeded
        rows.append([row["label"], *(row[name] for name in names), *extra, *gain])
    notes.append(
        f"Gain: in {main} over the first row, with its paired interval over videos." + " SD: over seeds." * seeded
    )
    notes += [f"Data: {each['dataset']} ({each['protocol']}), {each['coverage']}." for each in datasets]
    for note in dict.fromkeys(note for row in result["rows"] for note in row["notes"]):
        notes.append(f"{', '.join(row['label'] for row in result['rows'] if note in row['notes'])}: {note}")
    return Table(["Model", *header], rows, notes)


def sweep_tables(result: Json) -> list[Table]:
    by_k: defaultdict[int, dict[float, float]] = defaultdict(dict)
    thresholds = {}
    for cell in result["cells"]:
        if cell["threshold"] is None:
            by_k[cell["top_k"]][cell["temperature"]] = cell["SumR"]
        else:
            thresholds[f"{cell['threshold']:g}"] = cell["SumR"]
    by_k[1] = dict.fromkeys(TEMPERATURES, *by_k[1].values())
    rows: list[list[object]] = [[f"top {k}", *cells.values()] for k, cells in by_k.items()]
    note = "The best cell was picked on these very queries, so it will do a little worse on others."
    return [
        Table(["SumR by temperature", *(f"{each:g}" for each in TEMPERATURES)], rows),
        Table(["By threshold", *thresholds], [["SumR", *thresholds.values()]], [note]),
    ]


def breakdown_tables(result: Json) -> list[Table]:
    columns = ["queries", *RETRIEVAL_COLUMNS[:5]]
    return [
        Table([title, *columns], [[label, *(row[name] for name in columns)] for label, row in result[kind].items()])
        for kind, title in {"share": "Moment's share", "type": "Query type"}.items()
        if kind in result
    ]


def purity_table(result: Json) -> Table:
    ks = [k for k in result["purity"] if int(k).bit_count() == 1]
    return Table(["Best k frames", *ks], [["% of queries with all in their video", *map(result["purity"].get, ks)]])


def transitions_table(result: Json) -> Table:
    rows: list[list[object]] = [
        [f"{frame} to {frame + 1}", f"{mean:.3f}", f"{sd:.3f}"]
        for frame, (mean, sd) in enumerate(zip(result["mean"], result["sd"]), 1)
    ]
    note = (
        f"{result['position_share']:.1f}% of the pattern is tied to position; chance gives {result['chance']:.1f}%. "
        "What exceeds plain CLIP's share comes from the model, not the footage."
    )
    return Table(["Frames", "Mean cosine", "SD"], rows, [note])


def moments_table(result: Json) -> Table:
    names = list(next(iter(result["corpus"].values())))
    rows: list[list[object]] = [
        [f"{label}, IoU {iou}", *map(recall.get, names)]
        for label, key in PLACES.items()
        for iou, recall in result[key].items()
    ]
    notes = [f"Mean IoU of the first moment within the video: {result['mIoU']:.1f}%.", *_left_out(result)]
    return Table(["Moments", *names], rows, notes)


def grounding_table(result: Json) -> Table:
    names = list(result["corpus"])
    rows = [[label, *(result[key].get(name) for name in names)] for label, key in PLACES.items()]
    notes = [f"Ceiling: {result['ceiling']:.1f}% of the moments hold a sampled frame.", *_left_out(result)]
    return Table(["Grounding", *names], rows, notes)


def _left_out(result: Json) -> list[str]:
    count = result["queries_without_moment"]
    return [f"Left out: {counted(count, 'query', 'queries')} without a moment."] if count else []


def _mark_trivial(names: list[str], trivial: list[str]) -> tuple[list[str], list[str]]:
    notes = ["Marked *: always 100, as there are no more candidates than that."] if trivial else []
    return [name + "*" * (name in trivial) for name in names], notes
