"""Decode videos in worker processes and encode them here: a short one whole, and a long one a stretch at a time."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import av
import numpy as np

from ..common.backbones import wanted_picture
from ..common.console import Advance, describe_time, progress
from ..common.cores import usable_cores
from ..common.errors import Unreadable
from ..common.files import scratch_folder
from ..common.workers import run_jobs
from ..video.decode import scan_file
from ..video.fingerprints import fingerprint, glance_in
from ..video.migration import was_sampled_rightly
from ..video.packets import read_duration
from ..video.picture import Keeping, Picture
from ..video.sampler import Clip, ClipPlan, sample_clips
from ..video.streams import open_media
from ..video.stretches import Stretch, cut_into_stretches
from ..video.timeline import Spans
from .changes import Changes
from .files import File
from .spool import CannotSpool, Spool
from .writer import LibraryWriter


@dataclass(frozen=True)
class Sampled:
    """A video that has neither clips nor stretches was sampled rightly before."""

    source: str  # the file's whole fingerprint
    clips: list[Clip]
    damaged: Spans
    stretches: tuple[Stretch, ...] = ()  # of a long video, which are still to be sampled


@dataclass(frozen=True)
class Job:
    file: File
    plan: ClipPlan
    picture: Picture
    spool: Spool
    exact: bool
    earlier_times: np.ndarray | None = None  # of the frames that version 0.1.0 took from it
    stretch: Stretch | None = None
    seconds: float = 0  # its share of the progress

    @property
    def media(self) -> Path:
        return Path(self.file.id)

    def stated_seconds(self) -> float:
        with open_media(self.media) as container:
            return (container.duration or 0) / av.time_base or read_duration(self.media)

    def sample(self) -> Sampled | OSError:
        try:
            return self._sample(Keeping(self.picture, self.spool.add if self.exact else Changes(self.spool.add)))
        except CannotSpool as error:
            return OSError(*error.args)

    def _sample(self, keeping: Keeping) -> Sampled:
        if self.stretch:
            sampled = Sampled("", *self.stretch.sample(self.media, keeping))
            if self.media.stat().st_size < self.file.size:
                raise Unreadable("it was replaced while it was being indexed")
            return sampled
        source = fingerprint(self.media, self.file.source)
        if self.earlier_times is not None and was_sampled_rightly(self.media, self.plan, self.earlier_times):
            return Sampled(source, [], [])
        packets = scan_file(self.media)
        if len(stretches := cut_into_stretches(packets, self.plan)) > 1:
            return Sampled(source, [], np.round(packets.timeline().damaged, 3).tolist(), tuple(stretches))
        clips = sample_clips(self.media, self.plan, keeping=keeping, packets=packets)
        return Sampled(source, clips, clips[0].damaged)


class Encoding:
    """Its dictionaries go by a file's fingerprint, as far as that was known at the start."""

    def __init__(self, writer: LibraryWriter, workers: int | None) -> None:
        self.writer, self.workers = writer, workers or usable_cores()
        self.whole: dict[str, str] = {}  # the fingerprints of those that were read through
        self.causes: dict[str, str] = {}  # why any failed
        self.long: dict[str, tuple[int, Spans]] = {}  # of those under way: the stretches left, and the known damage
        self.stretches: deque[Job] = deque()

    def run(self, files: list[File], after_each: Callable[[], None]) -> None:
        with scratch_folder(self.writer.parts.folder.with_suffix(".pictures")) as scratch:
            jobs = self._jobs(files, scratch) if files else []
            with progress("Indexing", sum(job.seconds for job in jobs), amount=describe_time) as advance:
                for job, outcome in run_jobs(Job.sample, self._checking(jobs), self.workers, self.stretches):
                    self._take(job, outcome, advance)
                    job.spool.path.unlink(missing_ok=True)
                    after_each()

    def _jobs(self, files: list[File], scratch: Path) -> list[Job]:
        plan, picture = self.writer.plan, Picture(*wanted_picture(self.writer.adapter.spec.backbone)).for_search()
        exact = self.writer.about.library.exact
        jobs = {f.source: Job(f, plan, picture, Spool(scratch / f.source, picture.size), exact) for f in files}
        with progress("Adding up their lengths", len(jobs)) as advance:
            for job, seconds in run_jobs(Job.stated_seconds, list(jobs.values()), self.workers):
                jobs[job.file.source] = replace(job, seconds=0 if isinstance(seconds, Unreadable) else max(0, seconds))
                advance(1)
        return list(jobs.values())

    def _checking(self, jobs: list[Job]) -> Iterator[Job]:
        for job in jobs:
            glance = glance_in(job.file.source)
            yield replace(job, earlier_times=self.writer.load(glance).times) if self.writer.has(glance) else job

    def _take(self, job: Job, outcome: Sampled | Unreadable | OSError, advance: Advance) -> None:
        name = job.file.source
        if isinstance(outcome, OSError):
            raise outcome
        if isinstance(outcome, Unreadable):
            self.causes[name] = str(outcome)
        elif job.stretch:
            self.writer.add_stretch(self.whole[name], job.stretch.span, outcome.clips, outcome.damaged, job.spool)
            self.long[name] = self.long[name][0] - 1, self.long[name][1]
        else:
            self.whole[name] = outcome.source
            if outcome.stretches:
                job = self._queue_stretches(job, outcome, advance)
            elif outcome.clips:
                self.writer.add(outcome.source, outcome.clips, outcome.damaged, job.spool)
            else:
                self.writer.confirm(outcome.source)
        if name in self.long and self.long[name][0] == 0:
            try:
                self.writer.join_stretches(self.whole[name], self.long.pop(name)[1])
            except Unreadable as cause:
                self.causes[name] = str(cause)
        advance(job.seconds)

    def _queue_stretches(self, job: Job, video: Sampled, advance: Advance) -> Job:
        """Those that a killed command has not finished. They take over the job's share of the progress."""
        left = self.writer.stretches_left(video.source, [each.span for each in video.stretches])
        self.long[job.file.source], share = (len(left), video.damaged), job.seconds / len(video.stretches)
        for number in left:
            spool = Spool(job.spool.path.with_suffix(f".{number}"), job.picture.size)
            stretch = video.stretches[number]
            self.stretches.append(replace(job, spool=spool, earlier_times=None, stretch=stretch, seconds=share))
        advance(share * (len(video.stretches) - len(left)), earlier=True)
        return replace(job, seconds=0)
