"""prvr-prep"""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from ..common.cli import new_app, run
from ..manifests.benchmarks import NAMES

app = new_app()


@app.command(no_args_is_help=True)
def prep(
    dataset: Annotated[str, Argument(metavar="NAME", help=f"One of: {', '.join(NAMES)}.")],
    out: Annotated[Path, Option(help="The result is OUT/NAME.")] = Path("shards"),
    name: Annotated[str | None, Option(help="Call the result OUT/X instead.", metavar="X")] = None,
    videos: Annotated[Path | None, Option(help="Searched recursively. [default: data/NAME/videos]")] = None,
    annotations: Annotated[
        Path | None, Option(help="A file or folder, in place of a download. [default: data/NAME/annotations]")
    ] = None,
    subtitles: Annotated[
        Path | None, Option(help="TVR's subtitle file, or a folder of .srt, .vtt or .ass files.")
    ] = None,
    splits: Annotated[list[str] | None, Option("--split", help="Only this split; can be repeated.")] = None,
    frames: Annotated[int | None, Option(help="Equal segments a video. [default: 32]")] = None,
    jitter: Annotated[int | None, Option(help="Training frames packed a segment; odd. [default: 3]")] = None,
    frame_rate: Annotated[float | None, Option(help="Frames a second, in folders of frames.")] = None,
    window: Annotated[float | None, Option(help="Cut long videos into clips of at most this many seconds.")] = None,
    fps: Annotated[float | None, Option(help="Sample at this fixed rate, in clips of --frames.")] = None,
    backbone: Annotated[
        str | None, Option(help="Pack the picture that this model wants. [default: 224, cropped]")
    ] = None,
    workers: Annotated[int | None, Option(min=1, help="Decoding processes. [default: one a core]")] = None,
    ray: Annotated[
        str | None, Option(metavar="ADDRESS", help="Decode on a Ray cluster: auto, local or HOST:PORT.")
    ] = None,
    manifest_only: Annotated[bool, Option("--manifest-only", help="Write the tables; pack nothing.")] = False,
    allow_missing: Annotated[
        bool, Option("--allow-missing", help="Go without missing or unreadable videos. Results will say so.")
    ] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace shards packed with other settings.")] = False,
    yes: Annotated[bool, Option("--yes", "-y", help="Download videos without asking.")] = False,
    limit: Annotated[int | None, Option(min=1, help="ksrl: clips, balanced over actions. [default: 40000]")] = None,
    labeller: Annotated[str | None, Option(help="ksrl: a vision-language model. [default: LLaVA-1.6]")] = None,
    endpoint: Annotated[str | None, Option(help="ksrl: send frames to this OpenAI-compatible URL.")] = None,
    labels: Annotated[Path | None, Option(help="ksrl: import these events, and ask no model.")] = None,
    from_folders: Annotated[bool, Option("--from-folders", help="ksrl: --videos has a folder an action.")] = False,
) -> None:
    """Normalise a dataset's annotations and pack its frames into WebDataset shards."""
    options: dict[str, Any] = {
        name: value for name, value in locals().items() if value is not None and value is not False
    }
    from .job import prepare

    prepare(**options)


def main() -> None:
    run(app)
