"""python -m prvr.prep.reels: join short captioned clips into untrimmed videos, whose moments are known exactly."""

import json
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import av
from av import AVRational
from PIL import Image, ImageOps
from typer import Argument, Option

from ..common.cli import new_app, run
from ..common.console import counted, progress, say
from ..common.errors import Unreadable, UserError, listing
from ..common.files import scratch_folder, write_atomic
from ..manifests.holdout import hold_out
from ..manifests.records import Record
from ..manifests.splits import read_custom
from ..video.picture import SIZE, Keeping, Screen
from ..video.sampler import ClipPlan, sample_clips
from .demo import write_video
from .finding import find_media

FRAME_RATE = 3

app = new_app()


class WholePictures(Keeping):
    def of_stream(self, pixel_aspect: AVRational | None = None) -> Callable[[av.VideoFrame], Image.Image]:
        screen = Screen(pixel_aspect, max_height=SIZE)
        return lambda frame: Image.fromarray(screen.rgb(frame))


@app.command(no_args_is_help=True)
def make_reels(
    captions: Annotated[Path, Argument(help="Annotations, in any form that prvr-prep custom reads.")],
    clips: Annotated[Path, Argument(help="The folder of the clips that they name.")],
    out: Annotated[Path, Argument(help="A new folder, for videos/ and a file of queries for each split.")],
    each: Annotated[int, Option(min=1, help="Clips a reel.")] = 3,
) -> None:
    """Join each split's clips in the order of the annotations. A caption's moment is its whole clip."""
    if out.exists():
        raise UserError(f"{out} exists. Name a new folder.")
    records, notes = read_custom(captions)
    for note in notes:
        say(note)
    splits = defaultdict[str, dict[str, list[Record]]](dict)
    for record in hold_out(records):
        splits[str(record.split)].setdefault(record.video_id, []).append(record)
    media = find_media(clips, names := {record.video_id for record in records})
    if missing := sorted(names - media.keys()):
        raise UserError(f"{clips} lacks these clips. Add them, or take them out of {captions}:\n{listing(missing)}")

    out.parent.mkdir(parents=True, exist_ok=True)
    with scratch_folder(out.with_name(f".{out.name}.making")) as scratch, progress("Joining", len(names)) as advance:
        (scratch / "videos").mkdir()
        for split, captioned in splits.items():
            order, rows = list(captioned), []
            for first in range(0, len(order), each):
                reel, parts = f"{split}{first // each:03}", order[first : first + each]
                edges = _join([media[name] for name in parts], scratch / "videos" / f"{reel}.mp4")
                for name, start, end in zip(parts, edges, edges[1:]):
                    rows += [{"video": reel, "text": one.text, "start": start, "end": end} for one in captioned[name]]
                advance(len(parts))
            write_atomic(scratch / f"{split}.jsonl", "".join(f"{json.dumps(row)}\n" for row in rows))
        scratch.rename(out)
    say(f"Joined {counted(len(names), 'clip')}. Next: prvr-prep custom --annotations {out} --videos {out / 'videos'}")


def _join(clips: list[Path], reel: Path) -> list[float]:
    """Returns the times of their edges. The first clip gives the reel its shape, and others are fitted into that."""
    frames, edges = list[Image.Image](), [0.0]
    for clip in clips:
        try:
            steps = sample_clips(clip, ClipPlan(1, fps=FRAME_RATE), keeping=WholePictures())
        except Unreadable as cause:
            raise UserError(f"{clip} cannot be used: {cause}. Replace it, or take it out of the captions.") from None
        frames += [step.pictures[0] for step in steps]
        edges.append(round(len(frames) / FRAME_RATE, 3))
    write_video(reel, [ImageOps.pad(frame, frames[0].size) for frame in frames], FRAME_RATE, crf=18)
    return edges


if __name__ == "__main__":
    run(app)
