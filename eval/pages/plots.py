"""Figures. They use no pyplot, so they need no screen and leave a notebook's state alone."""

import io
import textwrap
from pathlib import Path

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ...cache.contents import Cache
from ...common.errors import UserError
from ...common.files import write_result
from ...common.formats import Json

SIGNATURE = "prvr-eval plot"
LINE, MOMENT = "#2457a6", "#2e9e5b"
HEAT_MAP_CLIPS, CURVES, DPI = 100, 3, 130


def save_figure(figure: Figure, path: Path, dpi: int = DPI) -> None:
    if path.suffix not in (".png", ".svg", ".pdf"):
        raise UserError(f"{path} does not say its format. End it in .png, .svg or .pdf.")
    write_result(path, render(figure, path.suffix[1:], dpi), SIGNATURE)


def render(figure: Figure, kind: str = "png", dpi: int = DPI) -> bytes:
    buffer = io.BytesIO()
    with rc_context({"pdf.fonttype": 42}):  # conferences refuse the Type 3 fonts that are the default
        figure.savefig(buffer, format=kind, dpi=dpi, metadata={"Creator": SIGNATURE})
    return buffer.getvalue()


def purity_figure(result: Json) -> Figure:
    figure = Figure((6, 3), layout="constrained")
    axes = plain_axes(figure.subplots())
    axes.plot(list(map(int, result["purity"])), list(result["purity"].values()), "o-", color=LINE, markersize=3)
    axes.set(xlabel="k", ylabel="% of queries", title="All k best frames are in the right video", ylim=(0, None))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return figure


def transitions_figure(cache: Cache, curves: np.ndarray, videos: list[str] | None = None) -> Figure:
    """A heat map over a seeded sample of clips, beside the curves of `videos` or of some of that sample."""
    sample = np.random.default_rng(0).permutation(len(curves))[:HEAT_MAP_CLIPS]
    rows = {name: row for row, name in enumerate(cache.videos["id"])}
    if unknown := [name for name in videos or [] if name not in rows]:
        raise UserError(f"{cache.path} has no video '{unknown[0]}'. Its ids look like '{next(iter(rows))}'.")
    shown = [rows[name] for name in videos] if videos else list(dict.fromkeys(cache.clips.video[sample]))[:CURVES]

    figure = Figure((11, max(4, 1.9 * len(shown))), layout="constrained")
    grid = figure.add_gridspec(len(shown), 2, width_ratios=[2, 3])
    heat = figure.add_subplot(grid[:, 0])
    extent = (1.5, curves.shape[1] + 1.5, len(sample), 0)
    figure.colorbar(heat.imshow(curves[sample], aspect="auto", extent=extent, interpolation="nearest"))
    heat.set(xlabel="frame", ylabel="clips, at random", title="Cosine with the frame before", yticks=[])
    heat.xaxis.set_major_locator(MaxNLocator(integer=True))
    for number, video in enumerate(shown):
        axes, clips = plain_axes(figure.add_subplot(grid[number, 1])), np.flatnonzero(cache.clips.video == video)
        times = cache.clips.times[clips, : curves.shape[1] + 1]
        between = (times[:, 1:] + times[:, :-1]) / 2
        axes.plot(between.ravel(), curves[clips].ravel(), "o-", color=LINE, markersize=3)
        windows = cache.queries.windows[cache.queries.video == video].reshape(-1, 2)
        for start, end in np.unique(windows[~np.isnan(windows[:, 0])], axis=0):
            axes.axvspan(start, end, facecolor=(MOMENT, 0.1), edgecolor=(MOMENT, 0.8))
        name = textwrap.shorten(cache.videos["id"][video], 60)
        axes.set_title(f"{name}, with its annotated moments", fontsize=10, loc="left", parse_math=False)
        axes.set_xlabel("seconds" if number == len(shown) - 1 else "")
    return figure


def plain_axes(axes: Axes) -> Axes:
    axes.spines[["top", "right"]].set_visible(False)
    return axes
