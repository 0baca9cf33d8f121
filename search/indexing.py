"""`index_folder`: bring a library in line with a folder, encoding only what is new."""

import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import simplejpeg

from ..cache.contents import Cache, Clips, Queries
from ..cache.file import CLIPS_A_COPY, open_cache, write_cache
from ..cache.parts import Parts
from ..cache.source import canonical, describe_model, model_fingerprint, name_model
from ..common.console import progress, say
from ..common.errors import UserError, listing
from ..common.files import exclusive, link
from ..common.formats import Json, digest
from ..model.adapter import Adapter
from ..model.run import load_adapter
from ..model.spec import DEFAULT_BACKBONE, plain_clip
from ..prep.picture import Unreadable
from ..prep.sampler import MAX_FRAME_RATE, Clip, Cut, sample_clips
from ..prep.workers import local_runner
from .files import File, known_files, survey, video_files
from .shortlist import keep_in_step

if TYPE_CHECKING:
    from ..model.clip import VideoCLIP

WINDOW_FRAMES = 8  # for models that take any number: few, so that a short video costs little
PUBLISH_EVERY_SECONDS = 30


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
            say(f"{len(failures):,} files were left out:\n{listing((f'{k}: {v}' for k, v in failures.items()), 100)}")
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
            f"{name_model(adapter, Path(run) if run else None)} at {fps:.3g}. Pass --overwrite, or name another --cache."
        )
    library = {"frames": adapter.spec.frames or WINDOW_FRAMES, "fps": fps}
    return old.adapter if old and same_model else adapter, {"library": library, "run": ways}


class Indexer:
    """A video's clips lie in the published library or in a part, and are found by the file's content."""

    def __init__(self, path: Path, old: Cache | None, adapter: Adapter, about: Json, device: str | None) -> None:
        self.path, self.adapter, self.about, self.device = path, adapter, about, device
        frames, fps = about["library"]["frames"], about["library"]["fps"]
        self.cut, self.parts, self.encoded = Cut(frames, frames / fps), Parts(path), 0
        self.recipe = digest(model_fingerprint(adapter), about["library"])
        self.precision = old.about["precision"] if old else None
        self.published: dict[str, slice] = {}
        if old and old.about["fingerprints"]["recipe"] == self.recipe:
            self._read(old)
        # A library that is being replaced stays as it is until its successor is whole.
        self.due = time.monotonic() + PUBLISH_EVERY_SECONDS if self.published or not old else np.inf

    @cached_property
    def model(self) -> "VideoCLIP":
        from ..model.runtime import pick_runtime

        model = self.adapter.build().place(pick_runtime(self.device))
        self.adapter, self.precision = replace(self.adapter, weights=model.weights), model.runtime.precision
        return model

    def has(self, file: File) -> bool:
        return file.source in self.published or self._part(file.source) in self.parts

    def add(self, source: str, clips: list[Clip], files: list[File]) -> None:
        from ..cache.encode import FRAMES_A_BATCH, embed_frames

        size, parts = max(1, FRAMES_A_BATCH // self.cut.count), []
        for some in (clips[start : start + size] for start in range(0, len(clips), size)):
            frames = np.array([[simplejpeg.decode_jpeg(jpeg) for jpeg in clip.jpegs] for clip in some])
            spans, times = np.array([(c.start, c.end) for c in some]), np.array([clip.times for clip in some])
            parts.append(Clips(np.zeros(len(some), int), spans, times, *embed_frames(self.model, frames)))
        self.parts.save(self._part(source), Clips.joined(parts))
        self.encoded += 1
        if (start := time.monotonic()) > self.due:
            self.publish([file for file in files if self.has(file)])
            self.due = time.monotonic() + max(PUBLISH_EVERY_SECONDS, 10 * (time.monotonic() - start))

    def publish(self, files: list[File]) -> None:
        """Write the library anew, and move it into place. Queries go on reading the one they opened."""
        if self.adapter.weights is None:  # every part is from a killed run
            assert self.model
        spans = [self._spans(file) for file in files]
        videos = pd.DataFrame({"id": f.id, "duration": each[-1, 1], **asdict(f)} for f, each in zip(files, spans))
        prints = {"model": model_fingerprint(self.adapter), "recipe": self.recipe}
        prints["clips"] = digest(self.recipe, [file.source for file in files])
        about = self.about | {"dataset": self.path.stem, "split": "none", "protocol": "a search library"}
        about |= {"videos": len(files), "expected_videos": len(files), "precision": self.precision, "queries_cut": 0}
        cache = Cache(
            self.adapter, videos, Clips.none(), Queries.none(), np.empty((0, 0)), about | {"fingerprints": prints}
        )
        write_cache(self.path, cache, self._clips(files), sum(map(len, spans)))
        self._read(open_cache(self.path))
        for file in files:
            self.parts.discard(self._part(file.source))

    def _read(self, cache: Cache) -> None:
        edges = np.searchsorted(cache.clips.video, np.arange(len(cache.videos) + 1)).tolist()
        self.clips, self.published = cache.clips, dict(zip(cache.videos["source"], map(slice, edges, edges[1:])))

    def _part(self, source: str) -> str:
        return f"{self.recipe}-{source}"

    def _spans(self, file: File) -> np.ndarray:
        rows = self.published.get(file.source)
        return self.clips.spans[rows] if rows else self.parts.load(self._part(file.source)).spans.copy()

    def _clips(self, files: list[File]) -> Iterator[Clips]:
        """In pieces of many videos, as each write to the file has its price."""
        piece, count = [], 0
        for number, file in enumerate(files):
            rows = self.published.get(file.source)
            clips = self.clips.rows(rows) if rows else self.parts.load(self._part(file.source))
            piece.append(replace(clips, video=np.full(len(clips.video), number)))
            count += len(clips.video)
            if count >= CLIPS_A_COPY or number == len(files) - 1:
                yield Clips.joined(piece)
                piece, count = [], 0
