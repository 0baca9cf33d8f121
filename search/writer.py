"""Encode videos into a library, and publish it now and then while that goes on."""

import time
from collections.abc import Iterator
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from ..cache.about import LibraryAbout
from ..cache.contents import Cache, Clips
from ..cache.file import CLIPS_A_COPY, open_cache, write_cache
from ..cache.parts import Parts
from ..common.formats import digest
from ..model.adapter import Adapter
from ..model.identity import model_fingerprint, same_model
from ..video.fingerprints import glance_in
from ..video.sampler import Clip, ClipPlan
from ..video.timeline import Spans
from .files import File, known_files
from .spool import Spool

if TYPE_CHECKING:
    from ..model.clip import VideoCLIP

PUBLISH_EVERY_SECONDS = 30


class LibraryWriter:
    """A video's clips lie in the published library or in a part, and are found by the file's content.

    Parts hold what is not published yet, and the videos that are away. Only publishing a video removes its part.
    """

    def __init__(
        self, path: Path, old: Cache | None, adapter: Adapter, about: LibraryAbout, device: str | None
    ) -> None:
        self.path, self.old, self.adapter, self.about, self.device = path, old, adapter, about, device
        frames, fps = about.library.frames, about.library.fps
        self.plan, self.parts, self.encoded = ClipPlan(frames, frames / fps), Parts(path), 0
        self.recipe = digest(model_fingerprint(adapter), asdict(about.library))
        self.precision = old.about.precision if old else ""
        self.published: dict[str, slice] = {}
        if old and old.library and old.library.library == about.library and same_model(old.adapter, adapter):
            self.recipe = old.about.fingerprints["recipe"]
            self._read(old)
        # A library that is being replaced stays as it is until its successor is whole.
        self.due = time.monotonic() + PUBLISH_EVERY_SECONDS if self.published or not old else np.inf

    @cached_property
    def model(self) -> "VideoCLIP":
        from ..model.runtime import pick_runtime

        model = self.adapter.build().place(pick_runtime(self.device))
        self.adapter, self.precision = replace(self.adapter, weights=model.weights), model.runtime.precision
        return model

    @cached_property
    def bank(self) -> np.ndarray:
        from .hubs import everyday_bank

        return self.old.bank if self.published and self.old and len(self.old.bank) else everyday_bank(self.model)

    def sources(self) -> set[str]:
        return {*self.published, *(name.removeprefix(self._part("")) for name in self.parts.names(self._part("")))}

    def has(self, source: str) -> bool:
        return source in self.published or self._part(source) in self.parts

    def load(self, source: str) -> Clips:
        rows = self.published.get(source)
        return self.old.clips.rows(rows) if self.old and rows else self.parts.load(self._part(source))

    def damage(self, source: str) -> Spans:
        if self.old and self.old.library and source in self.published:
            return self.old.library.damaged.get(source, [])
        return self.parts.note(self._part(source)).get("damaged", [])

    def add(self, source: str, clips: list[Clip], spool: Spool) -> None:
        from ..cache.encode import FRAMES_A_BATCH, embed_frames

        size, parts = max(1, FRAMES_A_BATCH // self.plan.count), []
        for some in (clips[start : start + size] for start in range(0, len(clips), size)):
            frames = spool.read([clip.pictures for clip in some])
            spans, times = np.array([(c.start, c.end) for c in some]), np.array([clip.times for clip in some])
            parts.append(Clips(np.zeros(len(some), int), spans, times, *embed_frames(self.model, frames)))
        self.parts.save(self._part(source), Clips.joined(parts), {"damaged": clips[0].damaged})
        self.parts.discard(self._part(glance_in(source)))
        self.encoded += 1

    def confirm(self, source: str) -> None:
        """Take what version 0.1.0 encoded under a glance as this file's."""
        self.parts.save(self._part(source), self.load(glance_in(source)))
        self.parts.discard(self._part(glance_in(source)))

    def publish_if_due(self, files: Iterator[File]) -> None:
        if (start := time.monotonic()) > self.due:
            self.publish([file for file in files if self.has(file.source)])
            self.due = time.monotonic() + max(PUBLISH_EVERY_SECONDS, 10 * (time.monotonic() - start))

    def publish(self, files: list[File]) -> None:
        """Write the library anew, and move it into place. Queries go on reading the one they opened."""
        if self.adapter.weights is None:  # every part is from a killed run, and only the model knows these
            _ = self.model
        self._keep_what_leaves(files)
        spans = [self._spans(file.source) for file in files]
        videos = pd.DataFrame({"id": f.id, "duration": each[-1, 1], **asdict(f)} for f, each in zip(files, spans))
        damaged = {file.source: found for file in files if (found := self.damage(file.source))}
        prints = {"model": model_fingerprint(self.adapter), "recipe": self.recipe}
        prints["clips"] = digest(self.recipe, [file.source for file in files], self.bank.tobytes())
        about = replace(self.about, precision=self.precision, fingerprints=prints, damaged=damaged)
        cache = Cache(self.adapter, videos, Clips.none(), bank=self.bank, about=about)
        write_cache(self.path, cache, self._clips(files), sum(map(len, spans)))
        self._read(open_cache(self.path))
        for file in files:
            self.parts.discard(self._part(file.source))

    def _keep_what_leaves(self, files: list[File]) -> None:
        """A video that is absent may only be unmounted. One that was replaced or has moved needs no keeping."""
        if (old := self.old) is None or old.library is None:
            return
        staying = {key for file in files for key in (file.id, file.source, glance_in(file.source))}
        for row, file in enumerate(known_files(old.videos)):
            if file.id not in staying and file.source not in staying:
                note = {"damaged": old.library.damaged.get(file.source, [])}
                name = f"{old.about.fingerprints['recipe']}-{file.source}"
                self.parts.save(name, old.clips.rows(old.clips.of_video(row)), note)

    def _read(self, cache: Cache) -> None:
        self.old = cache
        self.published = {source: cache.clips.of_video(video) for video, source in enumerate(cache.videos["source"])}

    def _part(self, source: str) -> str:
        return f"{self.recipe}-{source}"

    def _spans(self, source: str) -> np.ndarray:
        rows = self.published.get(source)
        return self.old.clips.spans[rows] if self.old and rows else self.load(source).spans.copy()

    def _clips(self, files: list[File]) -> Iterator[Clips]:
        """In pieces of many videos, as each write to the file has its price."""
        piece, count = [], 0
        for number, file in enumerate(files):
            clips = self.load(file.source)
            if clips.hubness is None:
                from .hubs import frame_hubness  # needs torch

                clips = replace(clips, hubness=frame_hubness(clips.embeddings, self.bank))
            piece.append(replace(clips, video=np.full(len(clips.video), number)))
            count += len(clips.video)
            if count >= CLIPS_A_COPY or number == len(files) - 1:
                yield Clips.joined(piece)
                piece, count = [], 0
