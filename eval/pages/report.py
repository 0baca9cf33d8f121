"""The report: one HTML file that says whether a model beats the plain one, and where it fails."""

import base64
from pathlib import Path

import jinja2
import numpy as np
import simplejpeg
from PIL import Image

from ...cache.baseline import plain_cache
from ...cache.build import CacheOrPath
from ...cache.contents import Cache
from ...cache.provenance import provenance
from ...common.backbones import short_name
from ...common.errors import UserError
from ...common.files import write_result
from ...common.formats import Json
from ...dataset.folder import Split
from .. import tables
from ..bootstrap import interval, resampled_means
from ..dynamics import has_transitions, transition_curves, transitions
from ..export import top_videos
from ..frames import grounding, purity
from ..gallery import Gallery, Scored, as_gallery
from ..metrics import HIT_NAMES, hits, inside
from ..spans import moments
from ..truth import Truth
from ..videos import breakdown, retrieval
from . import plots
from .film import curve_of, pictures_at, shards_at_hand

FAILURES, SUCCESSES, STRIP_FRAMES, THUMBNAIL = 6, 3, 8, 160
SIGNATURE = '<meta name="generator" content="prvr-eval report">'


def report(source: Scored, out: str | Path = "report.html", baseline: CacheOrPath | None = None) -> Path:
    """Without a `baseline`, a run is set beside its plain backbone, whose cache is built beside its own."""
    if Path(out).suffix.lower() not in (".html", ".htm"):
        raise UserError(f"A report is a web page, so {out} must end in .html. A browser can print it to PDF.")
    gallery = as_gallery(source)
    cache, split = gallery.cache, shards_at_hand(gallery.cache)
    plain = _baseline(gallery, baseline)
    galleries = {"This model": gallery} | ({"Baseline" if baseline else "Plain model": plain} if plain else {})
    figures = [(plots.purity_figure(purity(gallery)), "A model that finds a video by one lucky frame falls fast.")]
    if has_transitions(cache):
        note = transitions(gallery).tables[0].notes[0]
        figures.append((plots.transitions_figure(cache, transition_curves(gallery)), note))
    order = np.lexsort((np.random.default_rng(0).random(len(gallery.ranks)), gallery.ranks))
    failed = _one_a_video(order[gallery.ranks[order] > 1][::-1], cache.queries.video, FAILURES)
    found = _one_a_video(order[gallery.ranks[order] == 1], cache.queries.video, SUCCESSES)
    environment = jinja2.Environment(loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True)
    page = environment.get_template("report.html").render(
        about=provenance(cache) | {"score": str(gallery)},
        facts=_facts(cache),
        baseline=plain and provenance(plain.cache) | {"score": str(plain), "name": list(galleries)[-1].lower()},
        trained=bool(cache.adapter.origin),
        verdict=_verdict(gallery, plain),
        tables=_tables(galleries),
        figures=[(_data("png", plots.render(figure)), note) for figure, note in figures],
        missed=int((gallery.ranks > 1).sum()),
        queries=len(gallery.ranks),
        failures=_examples(gallery, plain, split, failed),
        successes=_examples(gallery, plain, split, found),
        pictures=split is not None,
    )
    write_result(Path(out), page.encode(), SIGNATURE)
    return Path(out)


def _baseline(gallery: Gallery, named: CacheOrPath | None) -> Gallery | None:
    device = str(gallery.device)
    if not (source := named or plain_cache(gallery.cache, device)):
        return None
    plain = Gallery(source, rerank=gallery.rerank, device=device)
    if Truth.of_cache(plain.cache).key != Truth.of_cache(gallery.cache).key:
        raise UserError(f"{plain.cache.path} has other videos or queries than {gallery.cache.path}. Build both alike.")
    return plain


def _facts(cache: Cache) -> dict[str, str]:
    origin, videos = cache.adapter.origin, cache.adapter.videos
    facts = {"Features" if cache.data.imported else "Backbone": short_name(cache.adapter.spec.backbone)}
    if not origin:
        return facts | {"Method": "not recorded" if cache.adapter.tensors else "none: the plain model, untrained"}
    changes = {name: value for name, value in origin.get("changes", {}).items() if name not in ("backbone", "code")}
    settings = ", ".join(f"{name} = {value}" for name, value in changes.items())
    return facts | {
        "Method": origin["recipe"] + (f", with {settings}" if settings else ", with the paper's settings"),
        "Trained on": f"{origin['dataset']}"
        + (f", {len(videos):,} videos" if videos else "")
        + f", seed {origin['seed']}",
    }


def _verdict(gallery: Gallery, plain: Gallery | None) -> Json:
    own = hits(gallery.ranks)
    verdict: Json = {"first": own[:, 0].mean(), "videos": len(gallery.cache.videos)}
    if plain:
        gains = (own - hits(plain.ranks))[:, -1]
        low, high = interval(resampled_means(gains, gallery.cache.queries.video))
        verdict |= {"plain_first": hits(plain.ranks)[:, 0].mean(), "gain": gains.mean(), "low": low, "high": high}
    return verdict


def _tables(galleries: dict[str, Gallery]) -> list[tables.Table]:
    """A row for each figure and a column for each model, which fits a phone."""

    def beside(title: str, results: list[dict[str, float]], notes: list[str] | None = None) -> tables.Table:
        rows = [[name, *(result[name] for result in results)] for name in results[0]]
        rows = [[*row, f"{round(row[1], 1) - round(row[2], 1):+.1f}"] if len(row) > 2 else row for row in rows]
        return tables.Table([title, *galleries, *["Diff."] * (len(galleries) > 1)], rows, notes or [])

    first, *_ = ranked = list(map(retrieval, galleries.values()))
    names = {name: name + "*" * (name in first["trivial"]) for name in (*HIT_NAMES, "MdR", "MnR")}
    notes = [
        *first.tables[0].notes,
        "This model's SumR has a 95% interval of {:.1f} to {:.1f}.".format(*first["intervals"]["SumR"]),
    ]
    shown = [beside("Finding the video", [{names[name]: each[name] for name in names} for each in ranked], notes)]
    if next(iter(galleries.values())).cache.queries.timed.any():
        shown.append(beside("Finding the moment", list(map(_moment_figures, galleries.values()))))
    groups = list(map(breakdown, galleries.values()))
    for kind, title in {"share": "SumR by the moment's share", "type": "SumR by query type"}.items():
        if len(groups[0].get(kind, ())) > 1:
            sums = [
                {f"{name} ({row['queries']:,} queries)": row["SumR"] for name, row in each[kind].items()}
                for each in groups
            ]
            shown.append(beside(title, sums))
    return shown


def _moment_figures(gallery: Gallery) -> dict[str, float]:
    frames, spans = grounding(gallery), moments(gallery)
    return {
        "Best frame is in it, of all videos": frames["corpus"]["R@1"],
        "Best frame is in it, given the video": frames["within_video"]["R@1"],
        "IoU 0.5 or more, of all videos": spans["corpus"]["0.5"]["R@1"],
        "IoU 0.5 or more, given the video": spans["within_video"]["0.5"]["R@1"],
        "Mean IoU, given the video": spans["mIoU"],
    }


def _one_a_video(rows: np.ndarray, video: np.ndarray, count: int) -> np.ndarray:
    _, firsts = np.unique(video[rows], return_index=True)
    return rows[np.sort(firsts)[:count]]


def _examples(gallery: Gallery, plain: Gallery | None, split: Split | None, rows: np.ndarray) -> list[Json]:
    cache, examples = gallery.cache, []
    for row, (score,), (winner,) in zip(rows, *top_videos(gallery, 1, rows)) if len(rows) else ():
        video = int(cache.queries.video[row])
        own = gallery.video_scores(gallery.block(cache.clips.of_video(video)), slice(row, row + 1), [gallery.scorer])
        examples.append(
            {
                "text": cache.queries.table["text"].iat[row],
                "id": cache.queries.table["id"].iat[row],
                "rank": gallery.ranks[row],
                "plain_rank": plain and plain.ranks[row],
                "own": _film(gallery, split, row, video) | {"score": own.item()},
                "winner": None if winner == video else _film(gallery, split, row, winner) | {"score": score},
            }
        )
    return examples


def _film(gallery: Gallery, split: Split | None, row: int, video: int) -> Json:
    """The strip and the curve, for the query's own video; and for any, its best frame."""
    cache, curve = gallery.cache, curve_of(gallery, row, video)
    scores, times, (start, end), peak = curve.scores, curve.times, curve.span, curve.found.peak
    own, windows = video == cache.queries.video[row], cache.queries.windows[row]
    parts = np.array_split(range(len(times)), min(STRIP_FRAMES, len(times))) if own else []
    shown = [peak, *(max(part, key=scores.__getitem__) for part in parts)]
    images = list(map(_thumbnail, pictures_at(split, video, times[shown]))) if split else [None] * len(shown)
    right = inside(times, end, windows) & own
    best, *strip = [
        {"image": image, "time": times[at], "right": right[at], "best": at == peak} for at, image in zip(shown, images)
    ]

    def across(seconds: np.ndarray) -> list:
        return (100 * (seconds - start) / (end - start)).round(2).tolist()

    heights = 86 - 78 * (scores - scores.min()) / (np.ptp(scores) or 1)
    return {
        "video": cache.videos["id"].iat[video],
        "best": best,
        "strip": strip if split else [],
        "points": " ".join(f"{x},{y:.1f}" for x, y in zip(across(times), heights)),
        "windows": across(windows[~np.isnan(windows[:, 0])]),
        "found": across(np.array(curve.found[:2])),
    }


def _thumbnail(picture: np.ndarray) -> str:
    small = np.asarray(Image.fromarray(picture).resize((THUMBNAIL, THUMBNAIL)))
    return _data("jpeg", simplejpeg.encode_jpeg(small, 75, colorsubsampling="420"))


def _data(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
