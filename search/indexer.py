"""Encode videos into a library, and publish it now and then while that goes on."""

import time
from collections.abc import Iterator
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import simplejpeg

from ..cache.contents import Cache, Clips, Queries
from ..cache.file import CLIPS_A_COPY, open_cache, write_cache
from ..cache.parts import Parts
from ..cache.source import model_fingerprint
from ..common.formats import Json, digest
from ..model.adapter import Adapter
from ..prep.sampler import Clip, Cut
from .files import File

if TYPE_CHECKING:
    from ..model.clip import VideoCLIP

PUBLISH_EVERY_SECONDS = 30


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
        if self.adapter.weights is None:  # every part is from a killed run, and only the model knows these
            _ = self.model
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
        self.clips = cache.clips
        self.published = {source: cache.clips.of_video(video) for video, source in enumerate(cache.videos["source"])}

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
