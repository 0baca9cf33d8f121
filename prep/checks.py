"""What stops packing: missing videos, an empty split, or one video on both sides."""

from collections.abc import Mapping

from ..common.console import say
from ..common.errors import UserError, listing
from ..video.fingerprints import among, glance_in
from ..video.sampler import ClipPlan
from .output import Output
from .shards import Video


def stop_unless(allowed: bool, causes: dict[Video, str], problem: str) -> None:
    lines = listing(f"{video_id}: {cause}" for (_, video_id), cause in sorted(causes.items()))
    if causes and not allowed:
        raise UserError(
            f"{len(causes):,} {problem}:\n{lines}\n"
            "Mend that and run the same command, or pass --allow-missing to go without them."
        )
    if causes:
        say(f"{len(causes):,} {problem}. Going without them:\n{lines}")


def refuse_empty_splits(plans: dict[Video, ClipPlan], missing: dict[Video, str]) -> None:
    if empty := {split for split, _ in plans} - {split for split, _ in plans.keys() - missing.keys()}:
        raise UserError(f"No video of the {min(empty)} split could be packed. Add some, or use --split.")


def check_for_copies(output: Output, contents: Mapping[Video, str | None], before: bool) -> None:
    """One video in train and in another split is refused, unless a published benchmark has it so."""
    trained = {content: video_id for (split, video_id), content in contents.items() if content and split == "train"}
    others = {video: content for video, content in contents.items() if content and video[0] != "train"}
    names = {glance_in(content): video_id for content, video_id in trained.items()} | trained
    copies = [
        f"the {split} video {video_id} is the train video {names.get(content) or names[glance_in(content)]}"
        for ((split, video_id), content), copied in zip(others.items(), among(others.values(), trained))
        if copied
    ]
    if copies and not output.benchmark.splits:
        raise UserError(
            f"Some videos are also in train under another name, which would inflate their scores:\n{listing(copies)}\n"
            "Keep each in one split."
        )
    if copies and not before:
        say(f"{output.benchmark.title} has some videos twice. Results will say so:\n{listing(copies)}")
