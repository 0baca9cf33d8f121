"""A comparison as a paper's table. It needs the booktabs package."""

from ...common.console import printable
from ...common.formats import Json
from ..tables import comparison_table

WORDS = {"\\": "backslash", "~": "asciitilde", "^": "asciicircum", "<": "less", ">": "greater", "|": "bar"}
ESCAPES = (
    {ord(letter): f"\\{letter}" for letter in "&%$#_{}"}
    | {ord(letter): rf"\text{name}{{}}" for letter, name in WORDS.items()}
    | {ord(letter): f"{{{letter}}}" for letter in "[*"}  # at a row's start, these would belong to the \\ before it
)


def latex_table(result: Json) -> str:
    """Each metric for each dataset: the mean and SD over seeds, with the best in bold."""
    rows, datasets = result["rows"], result["datasets"]
    names = list(rows[0]["intervals"])
    columns = [_column([row["by_dataset"][at] for row in rows], name) for at in range(len(datasets)) for name in names]
    titles = [each["dataset"] for each in datasets]
    titles = titles if len(set(titles)) == len(titles) else [f"{each['dataset']} {each['split']}" for each in datasets]
    width = len(names)
    lines = [
        rf"\begin{{tabular}}{{l{'c' * len(columns)}}}",
        r"\toprule",
        _line(["", *(rf"\multicolumn{{{width}}}{{c}}{{{_text(title)}}}" for title in titles)]),
        " ".join(rf"\cmidrule(lr){{{first}-{first + width - 1}}}" for first in range(2, len(columns) + 2, width)),
        _line(["Method", *names * len(datasets)]),
        r"\midrule",
        *(_line([_text(row["label"]), *cells]) for row, *cells in zip(rows, *columns)),
        r"\bottomrule",
        r"\end{tabular}",
    ]
    gains = [
        f"{row['label']}: {row['differences'][names[-1]]:+.1f} {names[-1]} over the first row "
        f"(95%: {' to '.join(f'{bound:+.1f}' for bound in row['difference_intervals'][names[-1]])}), "
        f"with {row['seeds']} seed{'s' * (row['seeds'] > 1)}."
        for row in rows[1:]
    ]
    notes = [note for note in comparison_table(result).notes if not note.startswith(("Marked", "Gain"))]
    return "\n".join([*lines, *(f"% {' '.join(note.split())}" for note in gains + notes)])


def _column(results: list[Json], name: str) -> list[str]:
    """The best is judged as it is printed, and nothing is bold where all are equal."""
    means = [round(each["mean"][name], 1) for each in results]
    return [
        (rf"\textbf{{{mean:.1f}}}" if mean == max(means) > min(means) else f"{mean:.1f}")
        + (rf"{{\scriptsize$\pm${each['sd'][name]:.1f}}}" if each["sd"] else "")
        for mean, each in zip(means, results)
    ]


def _text(words: str) -> str:
    return " ".join(printable(words).split()).translate(ESCAPES)


def _line(cells: list[str]) -> str:
    return " & ".join(cells) + r" \\"
