"""The report: one HTML file with the tables, the plots, and the best and worst queries."""

import base64
from pathlib import Path

import jinja2
import numpy as np
import simplejpeg

from ...cache.contents import Cache
from ...cache.provenance import linked, provenance
from ...common.console import format_cell
from ...common.errors import UserError
from ...common.files import write_result
from ...common.formats import Json
from ...dataset.folder import Dataset, Split
from ...dataset.loader import stream
from .. import tables
from ..dynamics import transition_curves, transitions
from ..frames import grounding, purity
from ..gallery import Gallery, Scored, as_gallery
from ..metrics import inside
from ..spans import find_moments, moments
from ..videos import breakdown, retrieval
from . import plots

EXAMPLES, STRIP_FRAMES = 6, 16
SIGNATURE = '<meta name="generator" content="prvr-eval report">'


def report(source: Scored, out: str | Path = "report.html") -> Path:
    if Path(out).suffix.lower() not in (".html", ".htm"):
        raise UserError(f"A report is a web page, so {out} must end in .html. A browser can print it to PDF.")
    gallery = as_gallery(source)
    cache, result = gallery.cache, retrieval(gallery)
    shown = [tables.retrieval_table({f"{result['queries']:,} queries": result})]
    shown += tables.breakdown_tables(breakdown(gallery))
    if cache.queries.timed.any():
        shown += [tables.grounding_table(grounding(gallery)), tables.moments_table(moments(gallery))]
    figures = [(plots.purity_figure(purity(gallery)), "A model that finds a video by one lucky frame falls fast.")]
    if len(cache.clips.times) >= 2 and cache.clips.times.shape[1] >= 3:
        note = tables.transitions_table(transitions(gallery)).notes[0]
        figures.append((plots.transitions_figure(cache, transition_curves(gallery)), note))

    split = _shards_at_hand(cache)
    ranks = gallery.ranks
    order = np.lexsort((np.random.default_rng(0).random(len(ranks)), ranks))
    examples = {
        title: [_example(gallery, split, row, ranks[row]) for row in _one_a_video(rows, cache.queries.video)]
        for title, rows in {"Best queries": order, "Worst queries": order[::-1]}.items()
    }
    environment = jinja2.Environment(loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True)
    page = environment.get_template("report.html").render(
        about=provenance(cache) | {"score": str(gallery)},
        tables=shown,
        cell=format_cell,
        figures=[(_data("png", plots.render(figure)), note) for figure, note in figures],
        examples=examples,
        pictures=split is not None,
    )
    write_result(Path(out), page.encode(), SIGNATURE)
    return Path(out)


def _shards_at_hand(cache: Cache) -> Split | None:
    """The split that the cache was made from, if its frames are still the same."""
    try:
        split = Dataset(linked(cache, "shards") or "").split(cache.data.split)
    except UserError:
        return None
    return split if split.fingerprints()["frames"] == cache.about.fingerprints["frames"] else None


def _one_a_video(rows: np.ndarray, video: np.ndarray) -> list[int]:
    _, firsts = np.unique(video[rows], return_index=True)
    return rows[np.sort(firsts)[:EXAMPLES]].tolist()


def _example(gallery: Gallery, split: Split | None, row: int, rank: int) -> Json:
    cache, video = gallery.cache, gallery.cache.queries.video[row]
    clips = cache.clips.of_video(video)
    (order, times), (start, end) = cache.clips.in_order(clips), cache.clips.span(clips)
    scores = gallery.frame_scores(gallery.block(clips), gallery.queries[row, None]).flatten().cpu().numpy()[order]
    (found,) = find_moments(scores, times, (start, end), 1)
    windows = cache.queries.windows[row]

    def across(seconds: np.ndarray) -> list:
        return (100 * (seconds - start) / (end - start)).round(2).tolist()

    heights = 92 - 84 * (scores - scores.min()) / (np.ptp(scores) or 1)
    strip = [
        max(part, key=scores.__getitem__) for part in np.array_split(range(len(times)), min(STRIP_FRAMES, len(times)))
    ]
    right = inside(times, end, windows)
    return {
        "text": cache.queries.table["text"][row],
        "video": cache.videos["id"][video],
        "rank": rank,
        "seconds": (start, end),
        "range": (scores.min(), scores.max()),
        "points": " ".join(f"{x},{y:.1f}" for x, y in zip(across(times), heights)),
        "windows": across(windows[~np.isnan(windows[:, 0])]),
        "found": across(np.array(found[:2])),
        "strip": [
            {"image": image, "time": times[index], "right": right[index], "best": index == found.peak}
            for index, image in zip(strip, _thumbnails(split, clips.start, order[strip]) if split else [])
        ],
    }


def _thumbnails(split: Split, first_clip: int, indices: np.ndarray) -> list[str]:
    clips, frames = np.divmod(indices, split.dataset.sampling.frames)
    (batch,) = stream(split, [first_clip + np.unique(clips)])
    pictures = batch.frames[np.unique(clips, return_inverse=True)[1], frames]
    half = pictures.shape[1] // 2
    halved = (
        pictures[:, : 2 * half, : 2 * half].reshape(len(pictures), half, 2, half, 2, 3).mean((2, 4)).astype(np.uint8)
    )
    return [_data("jpeg", simplejpeg.encode_jpeg(picture, 75, colorsubsampling="420")) for picture in halved]


def _data(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
