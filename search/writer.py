"""Encode videos into a library, and publish it now and then while that goes on."""

import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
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
from ..common.errors import Unreadable, UserError
from ..common.formats import digest
from ..model.adapter import Adapter
from ..model.identity import model_fingerprint, same_model
from ..video.fingerprints import glance_in
from ..video.sampler import Clip, ClipPlan
from ..video.timeline import Spans, merged
from .files import File, known_files
from .shelving import clear_old_volumes, shelve
from .shortlist import is_large, keep_in_step
from .spool import Spool

if TYPE_CHECKING:
    from ..model.clip import VideoCLIP

PUBLISH_EVERY_SECONDS = 30
FRAMES_A_BATCH = 256

Span = tuple[float, float]


class LibraryWriter:
    """A video's clips lie in the published library or in parts, and are found by the file's content.

    Parts hold what is not published yet, the stretches of long videos that are not finished, and the videos that are
    away. Only publishing a whole video removes its part.
    """

    def __init__(
        self, path: Path, old: Cache | None, adapter: Adapter, about: LibraryAbout, device: str | None
    ) -> None:
        self.path, self.old, self.adapter, self.about, self.device = path, old, adapter, about, device
        frames, fps = about.library.frames, about.library.fps
        self.plan, self.parts, self.encoded = ClipPlan(frames, frames / fps), Parts(path), 0
        # Options that are off stay out of it, so that a new option renames no part that a user has stored.
        self.recipe = digest(model_fingerprint(adapter), {key: on for key, on in asdict(about.library).items() if on})
        self.precision = old.about.precision if old else ""
        self.published: dict[str, slice] = {}  # whole videos only
        self.continues = bool(
            old and old.library and old.library.library == about.library and same_model(old.adapter, adapter)
        )
        if old and self.continues:
            self.recipe = old.about.fingerprints["recipe"]
            self._read(old)
        self._earlier_bank = old.bank if old and self.continues and len(old.bank) else None
        self.stretches: dict[str, set[str]] = {}  # the names of an unfinished video's parts
        for name in self.parts.names(self._part("*@")):
            self.stretches.setdefault(name.removeprefix(self._part("")).partition("@")[0], set()).add(name)
        # A library that is being replaced stays as it is until its successor is whole.
        self.due = time.monotonic() + PUBLISH_EVERY_SECONDS if self.continues or not old else np.inf

    @cached_property
    def model(self) -> VideoCLIP:
        from ..model.runtime import pick_runtime

        model, runtime = self.adapter.build(), pick_runtime(self.device)
        if self._earlier_bank is not None:  # which is all that text is encoded for
            del model.text
        model.place(runtime, lazy_words=runtime.device.type == "cpu")
        model = model if self.about.library.exact else model.in_int8()
        self.adapter, self.precision = replace(self.adapter, weights=model.weights), model.precision
        return model

    @cached_property
    def bank(self) -> np.ndarray:
        if self._earlier_bank is not None:
            return self._earlier_bank
        from .hubs import everyday_bank

        return everyday_bank(self.model)

    def sources(self) -> set[str]:
        names = (name.removeprefix(self._part("")) for name in self.parts.names(self._part("")))
        return {*self.published, *(name.partition("@")[0] for name in names)}

    def has(self, source: str) -> bool:
        """Whether all of the video is encoded."""
        return source in self.published or self._part(source) in self.parts

    def load(self, source: str, embeddings: bool = True) -> Clips:
        if self.old and (rows := self.published.get(source)):
            clips = self.old.clips
            clips = (clips if embeddings or clips.hubness is None else replace(clips, embeddings=None)).rows(rows)
        else:
            clips = Clips.joined([self._with_hubness(each) for each in map(self.parts.load, self._parts(source))])
        clips = self._with_hubness(clips)
        return clips if embeddings else replace(clips, embeddings=None)

    def damage(self, source: str) -> Spans:
        if self.old and self.old.library and source in self.published:
            return self.old.library.damaged.get(source, [])
        return [span for name in self._parts(source) for span in self.parts.note(name).get("damaged", [])]

    def add(self, source: str, clips: list[Clip], damaged: Spans, spool: Spool) -> None:
        self._finish(source, self._embed(clips, spool), damaged)

    def stretches_left(self, source: str, spans: list[Span]) -> list[int]:
        """Which of a long video's stretches are still to be added."""
        names = [self._part(source, span) for span in spans]
        self._discard_stretches(source, but=names)
        return [number for number, name in enumerate(names) if name not in self.parts]

    def add_stretch(self, source: str, span: Span, clips: list[Clip], damaged: Spans, spool: Spool) -> None:
        self.parts.save(self._part(source, span), self._embed(clips, spool), {"damaged": damaged})
        self.stretches.setdefault(source, set()).add(self._part(source, span))

    def join_stretches(self, source: str, damaged: Spans) -> None:
        if not len((clips := self.load(source)).video):
            self._discard_stretches(source)
            raise Unreadable("it is damaged all through")
        self._finish(source, clips, [list(span) for span in merged((a, b) for a, b in damaged + self.damage(source))])

    def confirm(self, source: str) -> None:
        """Take what version 0.1.0 encoded under a glance as this file's."""
        self.parts.save(self._part(source), self.load(glance_in(source)))
        self.parts.discard(self._part(glance_in(source)))

    def publish_if_due(self, files: Iterator[File]) -> None:
        if (start := time.monotonic()) > self.due and self.publish(list(files)) and self.old:
            with suppress(UserError):  # without faiss, which is asked for at the end
                keep_in_step(self.old)
            self.due = time.monotonic() + max(PUBLISH_EVERY_SECONDS, 10 * (time.monotonic() - start))

    def publish(self, files: list[File], forgotten: Iterable[str] = ()) -> bool:
        """Write the library anew, unless it has no clips yet. Queries go on reading the one they opened."""
        places = {source: self.load(source, embeddings=False) for source in {file.source for file in files}}
        if not (files := [file for file in files if len(places[file.source].video)]):
            return False
        if self.adapter.weights is None:  # every part is from a killed run, and only the model knows these
            _ = self.model
        places = {file.source: places[file.source] for file in files}
        unfinished = [source for source in places if not self.has(source)]
        videos = pd.DataFrame(
            {
                **{name: getattr(file, name) for name in ("id", *File.__annotations__)},
                "duration": places[file.source].spans[-1, 1],
            }
            for file in files
        )
        count = sum(len(places[file.source].video) for file in files)
        if large := is_large(count * self.plan.count):
            shelved = self.old.videos if self.old and self.continues else None
            videos = videos.join(shelve(self.path, self.recipe, places, unfinished, shelved, self.load), on="source")
        prints = {"model": model_fingerprint(self.adapter), "recipe": self.recipe}
        prints["clips"] = digest(self.recipe, [file.source for file in files], self.bank.tobytes())
        about = replace(
            self.about,
            precision=self.precision,
            fingerprints=prints,
            damaged={source: found for source in places if (found := self.damage(source))},
            unfinished=unfinished,
            away=self._keep_what_leaves(files, set(forgotten)),
        )
        clips = (places[file.source] if large else self.load(file.source) for file in files)
        cache = Cache(self.adapter, videos, Clips.none(), bank=self.bank, about=about)
        write_cache(self.path, cache, _numbered(clips), count)
        self._read(library := open_cache(self.path))
        clear_old_volumes(library)
        for name in set(self.parts.names(self._part(""))) & set(map(self._part, places)):
            self.parts.discard(name)
        return True

    def _embed(self, clips: list[Clip], spool: Spool) -> Clips:
        from ..cache.encode import embed_frames

        places = np.array([clip.pictures for clip in clips], int).reshape(-1, self.plan.count)
        # What the model takes at a time, a frame or a clip, is encoded once however often it comes.
        each = self.plan.count if self.model.relates_frames else 1
        distinct, copies = np.unique(places.reshape(-1, each), axis=0, return_inverse=True)
        size, norms = max(1, FRAMES_A_BATCH // each), np.empty(distinct.shape, np.float32)
        embeddings = np.empty((*norms.shape, self.model.width), np.float16)
        for rows in (slice(start, start + size) for start in range(0, len(distinct), size)):
            norms[rows], embeddings[rows] = embed_frames(self.model, spool.read(distinct[rows]))
        norms, embeddings = (
            norms[copies].reshape(places.shape),
            embeddings[copies].reshape(*places.shape, self.model.width),
        )
        spans, times = (
            np.reshape([(c.start, c.end) for c in clips], (-1, 2)),
            np.reshape([c.times for c in clips], norms.shape),
        )
        return self._with_hubness(Clips(np.zeros(len(clips), int), spans, times, norms, embeddings))

    def _with_hubness(self, clips: Clips) -> Clips:
        if clips.hubness is not None:
            return clips
        from .hubs import frame_hubness  # needs torch

        return replace(clips, hubness=frame_hubness(clips.embeddings, self.bank))

    def _finish(self, source: str, clips: Clips, damaged: Spans) -> None:
        self.parts.save(self._part(source), clips, {"damaged": damaged})
        self.parts.discard(self._part(glance_in(source)))
        self._discard_stretches(source)
        self.encoded += 1

    def _discard_stretches(self, source: str, but: Iterable[str] = ()) -> None:
        names = self.stretches.pop(source, set())
        for name in names.difference(but):
            self.parts.discard(name)
        if kept := names.intersection(but):
            self.stretches[source] = kept

    def _keep_what_leaves(self, files: list[File], forgotten: set[str]) -> dict[str, str]:
        """A video that is absent may only be unmounted. One that was replaced or has moved needs no keeping.

        Returns all that are away.
        """
        if (old := self.old) is None or old.library is None:
            return {}
        staying = {key for file in files for key in (file.id, file.source, glance_in(file.source))}
        away = dict(old.library.away)
        for row, file in enumerate(known_files(old.videos)):
            if file.source in staying or file.id in forgotten:
                continue
            if file.id in staying:
                self._discard_stretches(file.source)
                continue
            away[file.id] = file.source
            if file.source not in old.library.unfinished:  # those have their parts still
                note = {"damaged": old.library.damaged.get(file.source, [])}
                name = f"{old.about.fingerprints['recipe']}-{file.source}"
                self.parts.save(name, old.clips.rows(old.clips.of_video(row)), note)
        return {name: source for name, source in away.items() if not ({name, source} & staying or name in forgotten)}

    def _read(self, cache: Cache) -> None:
        assert cache.library
        self.old, self.continues = cache, True
        self.published = {
            source: cache.clips.of_video(video)
            for video, source in enumerate(cache.videos["source"])
            if source not in cache.library.unfinished
        }

    def _part(self, source: str, span: Span | None = None) -> str:
        """The names of a video's stretches sort by time."""
        return f"{self.recipe}-{source}" + (f"@{span[0]:012.3f}-{span[1]:.3f}" if span else "")

    def _parts(self, source: str) -> list[str]:
        return [self._part(source)] if self._part(source) in self.parts else sorted(self.stretches[source])


def _numbered(videos: Iterable[Clips]) -> Iterator[Clips]:
    """In pieces of many videos, as each write to the file has its price."""
    piece, count = [], 0
    for number, clips in enumerate(videos):
        piece.append(replace(clips, video=np.full(len(clips.video), number)))
        if (count := count + len(clips.video)) >= CLIPS_A_COPY:
            yield Clips.joined(piece)
            piece, count = [], 0
    if piece:
        yield Clips.joined(piece)
