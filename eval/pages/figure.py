"""`figure`: one query for a paper, as a film strip over its true moment and several models' curves."""

import textwrap
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from ...cache.contents import Cache
from ...common.console import say
from ...common.errors import UserError, listing
from ..entrants import Sources, gather
from ..gallery import Gallery
from .film import curve_of, pictures_at, shards_at_hand
from .plots import MOMENT, plain_axes, save_figure

INCHES, STRIP_FRAMES = 7, 8  # the width of two columns
COLOURS = ["#6b7280", "#0072b2", "#d55e00", "#cc79a7", "#e69f00", "#56b4e9"]  # apart for the colour-blind too
DASHES = ["--", "-", "-.", ":"]


def figure(caches: Sources, query: str, out: str | Path | None = None, **scoring: Any) -> Figure:
    """`query` is an id, or words that only one query has. Of a model's several seeds, the first is drawn."""
    entrants = {label: seeds[0] for label, seeds in gather(caches).items()}
    first = next(iter(entrants.values()))
    galleries = {}
    for label, entrant in entrants.items():
        if not isinstance(entrant.source, Cache) or entrant.truth.key != first.truth.key:
            raise UserError(f"{entrant.path} is not a cache of {first.truth}. Give caches of one split.")
        galleries[label] = Gallery(entrant.source, **scoring)
    row = find_query(first.truth.queries, str(query), first.path)
    video, windows = int(first.truth.video[row]), first.truth.windows[row]
    curves = {label: curve_of(gallery, row, video) for label, gallery in galleries.items()}
    start, end = next(iter(curves.values())).span
    split = next(filter(None, (shards_at_hand(gallery.cache) for gallery in galleries.values())), None)

    heights = [INCHES / STRIP_FRAMES * 0.93] * bool(split) + [1.3, 0.13 * len(curves)]
    drawing = Figure((INCHES, sum(heights) + 1.15), layout="constrained")
    *strips, lines, bars = drawing.subplots(len(heights), sharex=True, height_ratios=heights)
    text = textwrap.fill(textwrap.shorten(first.truth.queries["text"].iat[row], 270), 90)
    drawing.suptitle(f"“{text}”", fontsize=10, style="italic", parse_math=False)
    if split:
        middles = start + (end - start) * (np.arange(STRIP_FRAMES) + 0.5) / STRIP_FRAMES
        pictures = np.pad(pictures_at(split, video, middles), [(0, 0), (0, 0), (2, 2), (0, 0)], constant_values=255)
        strips[0].imshow(np.hstack(list(pictures)), extent=(start, end, 0, 1), aspect="auto", interpolation="none")
        strips[0].set_axis_off()
    else:
        say("The figure has no film strip, as the shards are not at hand.")
    for number, (label, curve) in enumerate(curves.items()):
        colour, relative = (
            COLOURS[number % len(COLOURS)],
            (curve.scores - curve.scores.min()) / (np.ptp(curve.scores) or 1),
        )
        name = f"{label} (rank {galleries[label].ranks[row]:,})".replace("$", r"\$").lstrip("_")
        lines.plot(
            curve.times, relative, DASHES[number % len(DASHES)], color=colour, marker=".", markersize=4, label=name
        )
        bars.barh(-number, curve.found.end - curve.found.start, 0.7, curve.found.start, color=colour, zorder=2)
    for window in windows[~np.isnan(windows[:, 0])]:
        lines.axvspan(*window, color=MOMENT, alpha=0.16, linewidth=0)
        bars.axvspan(*window, color=MOMENT, alpha=0.16, linewidth=0)
    plain_axes(lines).set(ylabel="score", yticks=[0, 1], yticklabels=["least", "most"], xlim=(start, end))
    plain_axes(bars).set(xlabel="seconds", yticks=[(1 - len(curves)) / 2], yticklabels=["predicted"])
    for axes in (lines, bars):
        axes.tick_params(labelsize=8, left=False)
        axes.xaxis.label.set_fontsize(8)
        axes.yaxis.label.set_fontsize(8)
    true = [Patch(color=MOMENT, alpha=0.16, label="true moment")] * int(not np.isnan(windows[0, 0]))
    drawing.legend(handles=[*true, *lines.get_lines()], loc="outside lower center", ncols=4, fontsize=8, frameon=False)
    if out:
        save_figure(drawing, Path(out), dpi=300)
    return drawing


def find_query(queries: pd.DataFrame, wanted: str, origin: object) -> int:
    texts, words = queries["text"].str.casefold(), " ".join(wanted.casefold().split())
    tries = (queries["id"] == wanted, texts == words, texts.str.contains(words, regex=False))
    rows = next((np.flatnonzero(found).tolist() for found in tries if found.any()), [])
    if len(rows) == 1:
        return rows[0]
    shown = listing(f"{queries['id'].iat[row]}  {queries['text'].iat[row]}" for row in rows or [0])
    problem = f"{len(rows):,} queries with '{wanted}'" if len(rows) else f"no query '{wanted}'. Its first is"
    raise UserError(f"{origin} has {problem}:\n{shown}\nGive --query an id, or words that only one query has.")
