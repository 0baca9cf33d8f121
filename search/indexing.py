"""`index_folder`: bring a library in line with a folder, encoding only what is new."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ..cache.about import Indexing, LibraryAbout
from ..cache.contents import Cache
from ..cache.file import open_cache
from ..cache.provenance import describe_model, name_model
from ..common.backbone_folders import files_fingerprint
from ..common.backbones import resolve_backbone, wanted_picture
from ..common.console import progress, say
from ..common.errors import Unreadable, UserError, listing
from ..common.files import exclusive, link, scratch_folder, through_link
from ..common.workers import local_runner
from ..model.adapter import Adapter
from ..model.identity import has_weights_of, moved_to, plain_adapter, same_model
from ..model.run_folder import load_adapter
from ..video.files import video_files
from ..video.fingerprints import fingerprint, glance_in, is_whole
from ..video.migration import was_sampled_rightly
from ..video.picture import Keeping, Picture
from ..video.sampler import MAX_FRAME_RATE, Clip, ClipPlan, sample_clips
from ..video.timeline import Spans, describe_damage
from .files import File, files_elsewhere, known_files, survey
from .shortlist import keep_in_step
from .spool import CannotSpool, Spool
from .writer import LibraryWriter

SEARCH_BACKBONE = "ViT-B-16-SigLIP2"
WINDOW_FRAMES = 8  # for models that take any number: few, so that a short video costs little


@dataclass(frozen=True)
class Job:
    media: Path
    source: str
    plan: ClipPlan
    earlier_times: np.ndarray | None  # of the frames that version 0.1.0 took from it
    spool: Spool
    picture: Picture

    def sample(self) -> tuple[str, list[Clip] | None] | OSError:
        """The file's whole fingerprint, and its clips unless the earlier ones are right."""
        source = fingerprint(self.media, self.source)
        if self.earlier_times is not None and was_sampled_rightly(self.media, self.plan, self.earlier_times):
            return source, None
        try:
            return source, sample_clips(self.media, self.plan, keeping=Keeping(self.picture, self.spool.add))
        except CannotSpool as error:
            return OSError(*error.args)


def index_folder(
    folder: str | Path,
    cache: str | Path = "library.h5",
    *,
    run: str | Path | None = None,
    backbone: str | None = None,
    fps: float | None = None,
    overwrite: bool = False,
    device: str | None = None,
    workers: int | None = None,
) -> dict[str, str]:
    """Add a folder's videos to a library, or update them. Returns why any could not be read."""
    root, path, skipped = Path(folder).expanduser().resolve(), Path(cache), Counter[str]()
    paths = list(video_files(root, skipped))
    if not paths:
        raise UserError(f"There are no videos under {folder}, so nothing was changed. Check the path, or mount it.")
    if +skipped:
        say(f"Passed over: {', '.join(f'{count:,} {kind}' for kind, count in (+skipped).items())}.")
    with exclusive(path):
        old = open_cache(path) if path.exists() else None
        writer = LibraryWriter(path, old, *_settings(path, old, run, backbone, fps, overwrite), device)
        known = known_files(old.videos) if old else []
        found, failures = survey(root, paths, known, writer.sources())
        elsewhere = files_elsewhere(root, found, known)
        due = [*found, *(file for file in elsewhere if not writer.has(file.source) and Path(file.id).is_file())]
        files, causes = _encode(writer, {file.id: file for file in (*elsewhere, *found)}, due, workers)
        if failures := failures | causes:
            say(f"Left out ({len(failures):,}):\n{listing((f'{k}: {v}' for k, v in failures.items()), 100)}")
        if not files:
            raise UserError(f"None of the videos under {folder} can be read, so {path} was not changed.")
        current = old and old.adapter.spec == writer.adapter.spec and old.clips.hubness is not None
        if changed := files != known or writer.encoded > 0 or not current:
            writer.publish(files)
        writer.parts.tidy()
        keep_in_step(library := open_cache(path))
    if damaged := {name: spans for name, spans in damaged_videos(library).items() if Path(name).is_relative_to(root)}:
        lines = listing((f"{name}: {describe_damage(spans)}" for name, spans in damaged.items()), 100)
        say(f"Damaged in places, which are left out ({len(damaged):,}):\n{lines}")
    present = {key for file in files for key in (file.id, glance_in(file.source))}
    if away := sum(file.id not in present and glance_in(file.source) not in present for file in known):
        say(f"{away:,} videos are away, and hidden from results. {writer.parts.folder} keeps them for their return.")
    news = f"Indexed {writer.encoded:,} new videos." if changed else "Nothing left to do."
    say(f"{news} {path} holds {len(files):,}.")
    return failures


def damaged_videos(library: Cache) -> dict[str, Spans]:
    damaged = library.library.damaged if library.library else {}
    return {
        name: damaged[source]
        for name, source in zip(library.videos["id"], library.videos["source"])
        if source in damaged
    }


def _encode(
    writer: LibraryWriter, files: dict[str, File], due: list[File], workers: int | None
) -> tuple[list[File], dict[str, str]]:
    """Encode those of the `due` files that need it. Returns all that the library can hold, and why any failed."""
    needing = {file.source: file for file in due if not (is_whole(file.source) and writer.has(file.source))}
    whole, causes = {}, {}

    def jobs() -> Iterator[Job]:
        size, fit = wanted_picture(writer.adapter.spec.backbone) if needing else (0, "")
        picture = Picture(size, "crop-wide" if fit == "crop" else fit)
        for source, file in needing.items():
            earlier = writer.load(glance_in(source)).times if writer.has(glance_in(source)) else None
            yield Job(Path(file.id), source, writer.plan, earlier, Spool(scratch / source, size), picture)

    def current() -> Iterator[File]:
        for _, file in sorted(files.items()):
            if file.source not in causes:
                yield replace(file, source=whole.get(file.source, file.source))

    with (
        scratch_folder(writer.parts.folder.with_suffix(".pictures")) as scratch,
        progress("Indexing", len(needing)) as advance,
    ):
        for job, outcome in local_runner(workers)(Job.sample, jobs()):
            if isinstance(outcome, Unreadable):
                causes[job.source] = str(outcome)
            elif isinstance(outcome, OSError):
                raise outcome
            else:
                whole[job.source], clips = outcome
                writer.add(whole[job.source], clips, job.spool) if clips else writer.confirm(whole[job.source])
                writer.publish_if_due(current())
            job.spool.path.unlink(missing_ok=True)
            advance(1)
    failures = {file.id: causes[file.source] for file in files.values() if file.source in causes}
    return [file for file in current() if writer.has(file.source)], failures


def _settings(
    path: Path, old: Cache | None, run: str | Path | None, backbone: str | None, fps: float | None, overwrite: bool
) -> tuple[Adapter, LibraryAbout]:
    """The model and sampling that the options name. What they leave open stays as the library has it."""
    if old and not old.library:
        raise UserError(f"{path} is a dataset's cache, not a library. Name another --cache.")
    old_fps = old.library.library.fps if old and old.library else None
    own = old and (not backbone or has_weights_of(resolve_backbone(backbone), old.adapter))
    if run:
        adapter, ways = moved_to(backbone, load_adapter(run, backbone), run), link(Path(run), through_link(path).parent)
    elif old and own and (old.about.run or not files_fingerprint(backbone or old.adapter.spec.backbone)):
        adapter, ways = moved_to(backbone, old.adapter, path), old.about.run
    else:
        adapter, ways = plain_adapter(backbone or (old.adapter.spec.backbone if old else SEARCH_BACKBONE)), None
    same = old and same_model(old.adapter, adapter)
    if fps is None:
        as_trained = adapter.origin.get("frame_rate", 1.0) if adapter.spec.frames else 1.0
        fps = old_fps if old and same else min(as_trained, MAX_FRAME_RATE)
    if not (fps and 0 < fps <= MAX_FRAME_RATE):
        raise UserError(f"--fps is {fps}. Give a number above 0, up to {MAX_FRAME_RATE}.")
    if old and not overwrite and not (same and fps == old_fps):
        raise UserError(
            f"{path} was made by {describe_model(old)} at {old_fps:.3g} frames a second, not by "
            f"{name_model(adapter, Path(run) if run else None)} at {fps:.3g}. "
            "Pass --overwrite, or name another --cache."
        )
    library = Indexing(adapter.spec.frames or WINDOW_FRAMES, float(fps))
    return replace(adapter, weights=old.adapter.weights) if old and same else adapter, LibraryAbout(
        library=library, run=ways
    )
