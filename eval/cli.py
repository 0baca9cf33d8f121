"""prvr-eval"""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from ..cache.options import AsJson, Device, Sentences, cache_options, named_cache, own_code
from ..common.cli import new_app, run, taking
from ..common.console import say, show
from ..common.errors import UserError
from ..common.formats import Json
from .tables import Result

if TYPE_CHECKING:
    from ..cache.contents import Cache
    from .gallery import Gallery

app = new_app("Score and analyse a cache, building it first if need be.")


Rerank = Annotated[Literal["bank"] | None, Option(help="Hold back frames that match any sentence.")]
Meteor = Annotated[bool, Option(help="Give captions a METEOR score too, where Java is installed.")]
Plot = Annotated[Path | None, Option(help="Draw it into this .png, .svg or .pdf file.")]


def scoring_options(
    top_k: Annotated[int | None, Option(help="Frames to weigh. [default: as trained]")] = None,
    temperature: Annotated[float | None, Option(help="Of their weights. [default: as trained]")] = None,
    threshold: Annotated[float | None, Option(help="Weigh the frames above this cosine instead.")] = None,
    best_frame: Annotated[bool, Option("--best-frame", help="The same as --top-k 1.")] = False,
    pooling: Annotated[
        Literal["affinity", "mean", "windows", "contextualizer"] | None, Option(help="[default: the dataset's]")
    ] = None,
    rerank: Rerank = None,
    tracks: Annotated[Literal["pictures", "words", "both"] | None, Option(help="[default: pictures]")] = None,
    weight: Annotated[float | None, Option(help="Of words, with both. [default: chosen on train]")] = None,
    sentences: Sentences = None,
    device: Device = None,
) -> Json:
    if best_frame and top_k not in (None, 1):
        raise UserError("--best-frame is --top-k 1. Give one of them.")
    options = {
        "top_k": 1 if best_frame else top_k,
        "temperature": temperature,
        "threshold": threshold,
        "pooling": pooling,
        "tracks": tracks,
        "weight": weight,
        "sentences": sentences,
    }
    return {name: value for name, value in options.items() if value is not None} | {"rerank": rerank, "device": device}


@taking(scoring_options)
def grid_options(scoring: Json) -> Json:
    if unused := scoring.keys() & {"top_k", "threshold", "pooling"}:
        raise UserError(
            f"sweep tries its own grid, so it has no use for --{min(unused).replace('_', '-')}. Leave it out."
        )
    return scoring


@taking(scoring_options, cache_options)
def scored_cache(scoring: Json, options: Json) -> Cache:
    """With words alone, no frame is needed."""
    from ..cache.build import build_cache

    cache = None if scoring.get("tracks") == "words" else build_cache(**options)
    if cache and scoring.get("tracks") != "both":
        return cache
    from ..cache.words import words_cache

    named = {name: options[name] for name in ("shards", "run", "split", "overwrite", "device")}
    words = words_cache(options["cache"], sentences=scoring.get("sentences"), **named)
    return cache or words


@taking(scoring_options, scored_cache)
def named_gallery(scoring: Json, cache: Cache) -> Gallery:
    from .gallery import Gallery

    return Gallery(cache, **scoring)


@app.command()
@taking(named_gallery)
def retrieval(gallery: Gallery, as_json: AsJson = False) -> None:
    """How often a query's own video ranks among the first K."""
    from .videos import retrieval

    _report(gallery, retrieval(gallery), as_json)


@app.command()
@taking(named_gallery)
def grounding(gallery: Gallery, as_json: AsJson = False) -> None:
    """How often a frame inside the query's moment ranks among the first K frames."""
    from .frames import grounding

    _report(gallery, grounding(gallery), as_json, gallery.frame_score)


@app.command()
@taking(named_gallery)
def moments(gallery: Gallery, as_json: AsJson = False) -> None:
    """How often a predicted start and end overlap the query's moment."""
    from .spans import moments

    _report(gallery, moments(gallery), as_json)


@app.command()
@taking(named_gallery)
def frames(gallery: Gallery, plot: Plot = None, as_json: AsJson = False) -> None:
    """How often all of the corpus's k best frames belong to the query's video."""
    from .frames import purity

    result = purity(gallery)
    if plot:
        from .pages.plots import purity_figure, save_figure

        save_figure(purity_figure(result), plot)
        say(f"Drew {plot}.")
    _report(gallery, result, as_json, gallery.frame_score)


@app.command()
@taking(named_gallery)
def transitions(
    gallery: Gallery,
    plot: Annotated[Path, Option(help="The heat map and curves: .png, .svg or .pdf.")] = Path("transitions.png"),
    videos: Annotated[list[str] | None, Option("--video", help="Draw this video's curve; can be repeated.")] = None,
    as_json: AsJson = False,
) -> None:
    """How alike neighbouring frames are, and how much of that is tied to their position."""
    from .dynamics import transition_curves, transitions
    from .pages.plots import save_figure, transitions_figure

    result = transitions(gallery)
    save_figure(transitions_figure(gallery.cache, transition_curves(gallery), videos), plot)
    say(f"Drew {plot}.")
    _report(gallery, result, as_json, "the cosine of neighbouring frames")


@app.command()
@taking(grid_options, scored_cache)
def sweep(scoring: Json, cache: Cache, as_json: AsJson = False) -> None:
    """SumR for a grid of top-k, temperature and threshold, without training again."""
    from .gallery import Gallery
    from .videos import sweep

    result = sweep(gallery := Gallery(cache, **scoring))
    score = f"each of the grid's, with thresholds at temperature {gallery.scoring.temperature:g}{gallery.correction}"
    _report(gallery, result, as_json, score)


@app.command()
@taking(named_gallery)
def breakdown(gallery: Gallery, as_json: AsJson = False) -> None:
    """Recall by the moment's share of its video, and by query type."""
    from .videos import breakdown

    _report(gallery, breakdown(gallery), as_json)


@app.command()
@taking(named_gallery)
def ranking(
    gallery: Gallery,
    out: Annotated[Path, Option(help="NAME.csv, or NAME.trec, which also writes NAME.qrels.")] = Path("ranking.csv"),
    top: Annotated[int, Option(min=1, help="Videos a query.")] = 100,
    as_json: AsJson = False,
) -> None:
    """Export each query's best videos."""
    from .export import export_ranking

    _report_files(gallery, export_ranking(gallery, out, top), as_json)


@app.command()
@taking(named_gallery)
def report(
    gallery: Gallery,
    out: Annotated[Path, Option(help="The page to write.")] = Path("report.html"),
    baseline: Annotated[Path | None, Option(help="A cache to set beside it. [default: the plain backbone's]")] = None,
    as_json: AsJson = False,
) -> None:
    """One HTML file that sets a model beside the plain one, and shows where it fails."""
    from .pages.report import report

    _report_files(gallery, [report(gallery, out, baseline)], as_json)


@app.command()
@taking(named_cache)
def events(cache: Cache, as_json: AsJson = False) -> None:
    """How often an event finds its prompt, and prefers it to one with another verb."""
    from .contrasts import event_retrieval

    _show(cache, "mean of an event's frames", event_retrieval(cache), as_json)


@app.command()
@taking(named_cache)
def velociti(cache: Cache, as_json: AsJson = False) -> None:
    """How often a video prefers its true caption to a false one, in each of VELOCITI's tests."""
    from .contrasts import velociti

    result = velociti(cache)
    _show(cache, "mean of the frames before normalising", result, as_json)


@app.command()
@taking(named_cache)
def situations(
    cache: Cache,
    head: Annotated[Path, Option(help="A run of prvr-train --recipe situations.")],
    out: Annotated[Path, Option(help="Each event's predicted verb and roles.")] = Path("situations.jsonl"),
    device: Device = None,
    as_json: AsJson = False,
) -> None:
    """Recognise each event's verb and roles, and score them as VidSitu does."""
    from .situation_head import situations

    result = situations(cache, head, out, device)
    say(f"Wrote {out}.")
    _show(cache, result["head"], result, as_json)


@app.command()
@taking(named_cache)
def captions(
    cache: Cache,
    head: Annotated[
        Path | None, Option(help="A run of prvr-train --recipe captions. [default: runs/DATASET-captions]")
    ] = None,
    out: Annotated[Path, Option(help="The events, as ActivityNet's submission file.")] = Path("captions.json"),
    meteor: Meteor = True,
    device: Device = None,
    as_json: AsJson = False,
) -> None:
    """Find each video's events and describe them, and score them as ActivityNet Captions does."""
    from .caption_head import captions

    result = captions(cache, head or Path("runs", f"{cache.data.dataset}-captions"), out, device, meteor)
    say(f"Wrote {out}.")
    _show(cache, result["head"], result, as_json)


@app.command(no_args_is_help=True)
def predictions(
    file: Annotated[Path, Argument(help="A score matrix (.npz), a TREC run, or a benchmark's submission file.")],
    shards: Annotated[str, Option(metavar="PATH", help="The dataset. prvr-prep --manifest-only is enough.")],
    split: str = "val",
    meteor: Meteor = True,
    as_json: AsJson = False,
) -> None:
    """Score anyone's predictions, with no videos and no model."""
    from .predicted import predictions

    result = predictions(file, shards, split, meteor)
    _print(result, result, as_json)


@app.command()
@taking(scoring_options, scored_cache)
def submission(
    scoring: Json,
    cache: Cache,
    form: Annotated[Literal["qvhighlights", "tvr"] | None, Option("--format", help="[default: the dataset's]")] = None,
    out: Annotated[Path | None, Option(help="[default: DATASET_SPLIT_submission.json or .jsonl]")] = None,
    as_json: AsJson = False,
) -> None:
    """Write a benchmark's submission file, and give its official metrics where the labels are known."""
    from .gallery import Gallery
    from .official.submission import submission

    result = submission(gallery := Gallery(cache, unscored=True, **scoring), form, out)
    _report(gallery, result, as_json)
    say(f"Wrote {result['files'][0]}.")


@app.command(no_args_is_help=True)
@taking(scoring_options, own_code)
def compare(
    scoring: Json,
    _: None,
    caches: Annotated[list[str], Argument(help="Caches or files of predictions. NAME=PATH names and groups them.")],
    style: Annotated[Literal["terminal", "markdown", "latex"], Option("--format")] = "terminal",
    shards: Annotated[
        list[str] | None, Option(metavar="PATH", help="What predictions are of. [default: the caches' datasets]")
    ] = None,
    split: Annotated[str, Option(help="Of --shards.")] = "val",
    as_json: AsJson = False,
) -> None:
    """Compare models with the first, averaging each over its seeds and datasets."""
    from .comparison import compare
    from .pages.latex import latex_table

    result = compare(caches, shards or (), split, **scoring)
    if as_json or style != "terminal":
        show(
            json.dumps(result) if as_json else latex_table(result) if style == "latex" else result.tables[0].markdown()
        )
    else:
        result.tables[0].show()


@app.command(no_args_is_help=True)
@taking(scoring_options, own_code)
def figure(
    scoring: Json,
    _: None,
    query: Annotated[str, Option(help="Its id, or words that only it has.")],
    caches: Annotated[list[str] | None, Argument(help="A.h5 or NAME=A.h5, for each curve. [default: feats.h5]")] = None,
    out: Annotated[Path, Option(help="A .pdf, .png or .svg file.")] = Path("figure.pdf"),
) -> None:
    """Draw one query: its film strip, its true moment, and each model's curve."""
    from .pages.figure import figure

    figure(caches or ["feats.h5"], query, out, **scoring)
    show(str(out.resolve()))


def _report_files(gallery: Gallery, paths: list[Path], as_json: bool) -> None:
    files = [str(path.resolve()) for path in paths]
    _report(gallery, Result({"files": files}), as_json)
    if not as_json:
        show("\n".join(files))


def _report(gallery: Gallery, result: Result, as_json: bool, score: str | None = None) -> None:
    _show(gallery.cache, score or str(gallery), Result(result | {"tracks": gallery.tracks}, *result.tables), as_json)


def _show(cache: Cache, score: str, result: Result, as_json: bool) -> None:
    from ..cache.provenance import provenance

    _print(provenance(cache) | {"score": score}, result, as_json)


def _print(about: Json, result: Result, as_json: bool) -> None:
    if as_json:
        show(json.dumps(result | about))
        return
    show(f"Model: {about['model']}\nScore: {about['score']}")
    if result.get("tracks", "pictures") != "pictures":
        show(f"Tracks: {'words, where each line is a frame' if result['tracks'] == 'words' else 'pictures and words'}")
    show(f"Data:  {about['dataset']} ({about['protocol']}), {about['coverage']}")
    for table in result.tables:
        table.show()
    for note in about["notes"]:
        show(f"Note: {note}")


def main() -> None:
    run(app)
