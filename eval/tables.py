"""Results as tables, the same for a terminal and for a page."""

from dataclasses import dataclass, field

from ..common.console import show, show_table
from ..common.formats import Json

RETRIEVAL_COLUMNS = ["R@1", "R@5", "R@10", "R@100", "SumR", "MdR", "MnR"]


@dataclass(frozen=True)
class Table:
    header: list[str]
    rows: list[list[object]]
    notes: list[str] = field(default_factory=list)

    def show(self) -> None:
        show_table(self.header, self.rows)
        for note in self.notes:
            show(note)


def retrieval_table(results: dict[str, Json], title: str = "Retrieval") -> Table:
    first = next(iter(results.values()))
    header = [name + "*" * (name in first["trivial"]) for name in RETRIEVAL_COLUMNS]
    rows = [[label, *(result[name] for name in RETRIEVAL_COLUMNS)] for label, result in results.items()]
    notes = [f"* Always 100: there are only {first['videos']:,} videos."] if first["trivial"] else []
    return Table([title, *header], rows, notes)


def grounding_table(result: Json) -> Table:
    names = list(result["corpus"])
    places = {"over the corpus": "corpus", "within the video": "within_video"}
    rows = [[label, *(result[key].get(name) for name in names)] for label, key in places.items()]
    notes = [f"Ceiling: {result['ceiling']:.1f}% of the moments hold a sampled frame.", *_left_out(result)]
    return Table(["Grounding", *names], rows, notes)


def _left_out(result: Json) -> list[str]:
    count = result["queries_without_moment"]
    return [f"Left out: {count:,} queries without a moment."] if count else []
