"""prvr-search"""

import json
import socket
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from ..cache.options import AsJson, CachePath, Device, Sentences, own_code
from ..common.cli import new_app, run, taking
from ..common.console import counted, describe_time, say, show, show_table
from ..common.errors import UserError, listing
from ..common.extras import need

LIBRARY = Path("library.h5")

Expected = Annotated[Path | None, Option("--run", help="Stop unless the library was made with this run.")]

app = new_app("Find moments in your own videos by a sentence.")


@app.command(no_args_is_help=True)
@taking(own_code)
def index(
    _: None,
    folders: Annotated[list[Path], Argument(metavar="DIR...", help="Searched recursively.")],
    cache: CachePath = LIBRARY,
    exclude: Annotated[
        list[str] | None,
        Option(metavar="PATTERN", help="Leave out a name such as '*.gif', or a path. Repeatable, and remembered."),
    ] = None,
    run: Annotated[Path | None, Option(help="A run folder or an adapter file. [default: the plain backbone]")] = None,
    backbone: Annotated[str | None, Option(help="An open_clip model. [default: ViT-B-16-SigLIP2]")] = None,
    fps: Annotated[float | None, Option(help="Frames a second. [default: 1, or as the run was trained]")] = None,
    exact: Annotated[
        bool | None,
        Option(
            "--exact/--no-exact", help="Encode every picture, even an unchanged one, in floating point. Remembered."
        ),
    ] = None,
    speech: Annotated[bool, Option("--speech", help="Transcribe the videos that have no subtitles.")] = False,
    whisper: Annotated[
        str | None, Option(metavar="MODEL", help="Transcribe with this model. [default: openai/whisper-small]")
    ] = None,
    sentences: Sentences = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace a library made otherwise.")] = False,
    workers: Annotated[int | None, Option(min=1, help="Decoding processes. [default: one a core]")] = None,
    device: Device = None,
    as_json: AsJson = False,
) -> None:
    """Add folders to a library. A rerun does only what is new, changed or removed."""
    from ..cache.file import open_cache
    from .indexing import index_folder
    from .upkeep import damaged_videos

    options = {"run": run, "backbone": backbone, "fps": fps, "overwrite": overwrite, "workers": workers}
    options |= {"exact": exact, "speech": speech, "whisper": whisper, "sentences": sentences}
    failures = index_folder(folders, cache, exclude=exclude or None, device=device, **options)
    if as_json:
        show(json.dumps({"cache": str(cache), "unreadable": failures, "damaged": damaged_videos(open_cache(cache))}))


@app.command(no_args_is_help=True)
@taking(own_code)
def query(
    _: None,
    text: Annotated[str | None, Argument(help="What happens in the moment.")] = None,
    image: Annotated[Path | None, Option(metavar="FILE", help="Find what looks like this picture.")] = None,
    like: Annotated[str | None, Option(metavar="VIDEO@TIME", help="Find what looks like this moment.")] = None,
    under: Annotated[Path | None, Option(metavar="PATH", help="Look only in this folder or video.")] = None,
    tracks: Annotated[Literal["pictures", "words", "both"], Option(help="What a sentence is matched with.")] = "both",
    cache: CachePath = LIBRARY,
    run: Expected = None,
    top: Annotated[int, Option(help="How many moments.")] = 10,
    clips: Annotated[Path | None, Option(metavar="DIR", help="Also cut them out, as MP4 files.")] = None,
    as_json: AsJson = False,
) -> None:
    """Print the moments that best match a sentence, a picture or another moment."""
    _check(cache, run)
    from ..cache.provenance import describe_model
    from .excerpts import save_clips
    from .library import open_library

    library = open_library(cache)
    hits = library.search(asked := library.ask(text, image=image, like=like), top, under=under, tracks=tracks)
    for note in asked.notes:
        say(note)
    if all(hit.weak for hit in hits):
        say("Nothing matches this well. These are only the nearest moments." if hits else "There is no other moment.")
    results = list(map(asdict, hits))
    if clips:
        for result, path in zip(results, save_clips(library, hits, clips)):
            result["clip"] = str(path)
        say(f"The clips are in {clips}.")
    if as_json:
        show(
            json.dumps(
                {"query": text, "model": describe_model(library.cache), "notes": asked.notes, "results": results}
            )
        )
    else:
        header = ["Video", "Start", "End", "Score", *["Match"] * any(hit.weak for hit in hits)]
        rows = [[_short(h.video), _clock(h.start), _clock(h.end), f"{h.score:.3f}", "weak" * h.weak] for h in hits]
        show_table(header, [row[: len(header)] for row in rows])
        for hit in (hit for hit in hits if hit.text):
            show(f"{_short(hit.video)} at {_clock(hit.start)} ({hit.text_origin}): {hit.text}")


@app.command()
@taking(own_code)
def info(_: None, cache: CachePath = LIBRARY, as_json: AsJson = False) -> None:
    """Say what a library holds, and what is away or unreadable."""
    from ..video.timeline import describe_damage
    from .folders import describe_exclusion
    from .upkeep import library_info

    facts = library_info(cache)
    if as_json:
        show(json.dumps(facts))
        return
    size = f"{counted(facts['videos'], 'video')}, {describe_time(3600 * facts['hours'])} in all"
    show(f"{cache} holds {size}, in {facts['bytes'] / 1e6:,.1f} MB.")
    show(f"It was made by {facts['model']}, at --fps {facts['fps']:.3g}.")
    for origin, count in facts["words"].items():
        show(f"It has the words of {counted(count, 'video')} ({origin}).")
    roots = facts["roots"]
    show_table(["Folder", "Videos", "Hours"], [[each["root"], each["videos"], each["hours"]] for each in roots])
    for title, lines in {
        "Not mounted, but still searched": [each["root"] for each in roots if not each["mounted"]],
        "Excluded": [describe_exclusion(each["root"], pattern) for each in roots for pattern in each["excluded"]],
        "Away or excluded, and hidden from results": facts["away"],
        "Unreadable": [f"{name}: {cause}" for name, cause in facts["unreadable"].items()],
        "Damaged in places": [f"{name}: {describe_damage(spans)}" for name, spans in facts["damaged"].items()],
        "Subtitles that cannot be read": [f"{name}: {cause}" for name, cause in facts["broken_subtitles"].items()],
        "Only partly indexed so far": facts["unfinished"],
    }.items():
        if lines:
            show(f"{title} ({len(lines):,}):\n{listing(lines, 20)}")


@app.command(no_args_is_help=True)
@taking(own_code)
def forget(
    _: None, path: Annotated[Path, Argument(help="A folder or a video. It need not exist.")], cache: CachePath = LIBRARY
) -> None:
    """Remove a folder or a video from a library, with its encodings. The videos themselves stay."""
    from .upkeep import forget

    say(f"{cache} has forgotten {counted(len(forget(path, cache)), 'video')}.")
    if path.exists():
        say("Indexing a folder around it would add it again, unless you pass --exclude.")


@app.command()
@taking(own_code)
def serve(
    _: None,
    cache: CachePath = LIBRARY,
    run: Expected = None,
    host: Annotated[str, Option(help="Any other than loopback lets everyone who reaches it watch.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 picks a free one.")] = 8765,
) -> None:
    """Search and watch in a browser."""
    _check(cache, run)
    uvicorn = need("fastapi", "search") and need("cachetools", "search") and need("uvicorn", "search")
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise UserError(f"Cannot listen on {host}:{port}: {error.strerror}. Choose another --host or --port.") from None
    from .web.app import make_app

    config = uvicorn.Config(make_app(cache, host), log_level="warning", timeout_graceful_shutdown=1)
    say(f"Serving {cache} at http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}")
    uvicorn.Server(config).run([listener])


def _check(cache: Path, run: Path | None) -> None:
    """Before the slow imports."""
    from ..cache.file import open_cache
    from ..cache.provenance import describe_model, staleness
    from ..model.run_folder import load_adapter

    opened = open_cache(cache)
    for note in filter(None, [staleness(opened), None if opened.library else opened.data.picture_mismatch]):
        say(note)
    if run and load_adapter(run).fingerprint() != opened.adapter.fingerprint():
        raise UserError(f"{cache} was made by {describe_model(opened)}. Index again with --run {run} --overwrite.")


def _short(video: str) -> str:
    return str(Path(video).relative_to(Path.cwd())) if Path(video).is_relative_to(Path.cwd()) else video


def _clock(seconds: float) -> str:
    minutes, tenths = divmod(round(10 * seconds), 600)
    return (f"{minutes // 60}:{minutes % 60:02}" if minutes >= 60 else str(minutes)) + f":{tenths / 10:04.1f}"


def main() -> None:
    run(app)
