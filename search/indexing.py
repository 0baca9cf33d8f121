"""`index_folder`: bring a library in line with a folder, encoding only what is new."""

from dataclasses import dataclass
from pathlib import Path

from ..cache.contents import Cache
from ..cache.file import open_cache
from ..cache.source import canonical, describe_model, model_fingerprint, name_model
from ..common.console import progress, say
from ..common.errors import UserError, listing
from ..common.files import exclusive, link
from ..common.formats import Json
from ..model.adapter import Adapter
from ..model.run import load_adapter
from ..model.spec import DEFAULT_BACKBONE, plain_clip
from ..prep.picture import Unreadable
from ..prep.sampler import MAX_FRAME_RATE, Clip, Cut, sample_clips
from ..prep.workers import local_runner
from .files import known_files, survey, video_files
from .indexer import Indexer
from .shortlist import keep_in_step

WINDOW_FRAMES = 8  # for models that take any number: few, so that a short video costs little


@dataclass(frozen=True)
class Job:
    media: Path
    source: str
    cut: Cut

    def sample(self) -> list[Clip]:
        return sample_clips(self.media, self.cut)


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
    root, path = Path(folder).expanduser().resolve(), Path(cache)
    paths = video_files(root)
    if not paths:
        raise UserError(f"There are no videos under {folder}, so nothing was changed. Check the path, or mount it.")
    with exclusive(path):
        old = open_cache(path) if path.exists() else None
        indexer = Indexer(path, old, *_settings(path, old, run, backbone, fps, overwrite), device)
        known = known_files(old.videos) if old else []
        files, failures = survey(root, paths, known)
        jobs = {each.source: Job(Path(each.id), each.source, indexer.cut) for each in files if not indexer.has(each)}
        causes = {}
        with progress("Indexing", len(jobs)) as advance:
            for job, clips in local_runner(workers)(Job.sample, jobs.values()) if jobs else ():
                if isinstance(clips, Unreadable):
                    causes[job.source] = str(clips)
                else:
                    indexer.add(job.source, clips, files)
                advance(1)
        failures |= {file.id: causes[file.source] for file in files if file.source in causes}
        files = [file for file in files if indexer.has(file)]
        if failures:
            say(f"Left out ({len(failures):,}):\n{listing((f'{k}: {v}' for k, v in failures.items()), 100)}")
        if not files:
            raise UserError(f"None of the videos under {folder} can be read, so {path} was not changed.")
        changed = files != known or indexer.encoded > 0
        if changed:
            indexer.publish(files)
        indexer.parts.clear()
        keep_in_step(open_cache(path))
    gone = len({file.source for file in known} - {file.source for file in files})
    news = f"Indexed {indexer.encoded:,} new videos and dropped {gone:,}." if changed else "Nothing left to do."
    say(f"{news} {path} holds {len(files):,}.")
    return failures


def _settings(
    path: Path, old: Cache | None, run: str | Path | None, backbone: str | None, fps: float | None, overwrite: bool
) -> tuple[Adapter, Json]:
    """The model and sampling that the options name. What they leave open stays as the library has it."""
    if old and "library" not in old.about:
        raise UserError(f"{path} is a dataset's cache, not a library. Name another --cache.")
    if run:
        adapter, ways = load_adapter(run, backbone), link(Path(run), path.parent)
    elif old and not backbone:
        adapter, ways = old.adapter, old.about["run"]
    else:
        adapter, ways = Adapter(plain_clip(canonical(backbone or DEFAULT_BACKBONE))), None
    same_model = old and old.about["fingerprints"]["model"] == model_fingerprint(adapter)
    if fps is None:
        as_trained = adapter.origin.get("frame_rate", 1.0) if adapter.spec.frames else 1.0
        fps = old.about["library"]["fps"] if old and same_model else min(as_trained, MAX_FRAME_RATE)
    if not (fps and 0 < fps <= MAX_FRAME_RATE):
        raise UserError(f"--fps is {fps}. Give a number above 0, up to {MAX_FRAME_RATE}.")
    if old and not overwrite and not (same_model and fps == old.about["library"]["fps"]):
        raise UserError(
            f"{path} was made by {describe_model(old)} at {old.about['library']['fps']:.3g} frames a second, not by "
            f"{name_model(adapter, Path(run) if run else None)} at {fps:.3g}. "
            "Pass --overwrite, or name another --cache."
        )
    library = {"frames": adapter.spec.frames or WINDOW_FRAMES, "fps": fps}
    return old.adapter if old and same_model else adapter, {"library": library, "run": ways}
