"""Bring a library's timed text in line with its videos' subtitles, and transcribe those that have none."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import filterfalse
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ...cache.contents import Cache
from ...common.console import counted, describe_time, progress, say
from ...common.errors import Unreadable, listing
from ...common.formats import digest
from ...common.workers import local_runner
from ...model.words import passages, window_vectors
from ...video.files import Unwanted
from ...video.subtitles import Line, find_sidecars, read_sidecar, read_tracks, tidy
from .store import SUBTITLES, TRANSCRIBED, Store, open_store

if TYPE_CHECKING:
    from ...model.sentences import SentenceEncoder

LINES_AT_ONCE, VIDEOS_AT_ONCE = 4096, 256


@dataclass(frozen=True)
class Reading:
    media: Path
    source: str
    duration: float
    sidecars: list[Path]

    def stamp(self, heard: dict[str, float]) -> str:
        """While this stays the same, so do its words."""
        files = [(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in self.sidecars if path.exists()]
        return digest(self.source, files, heard.get(self.source))

    def read(self) -> tuple[list[Line], dict[str, str]]:
        lines, problems = read_tracks(self.media), {}
        for path in self.sidecars:
            try:
                lines += read_sidecar(path)
            except Unreadable as cause:
                problems[str(path)] = str(cause)
        return tidy(lines), problems


Found = tuple[Reading, str, list[Line], str, dict[str, str]]  # its stamp, its lines, their origin, and any problems


class WordsUpdate:
    def __init__(self, store: Store, sentences: str | None, device: str | None, workers: int | None) -> None:
        self.store, self.sentences, self.device, self.workers = store, sentences, device, workers
        self.failures: dict[str, str] = {}  # of videos, which are tried again next time
        self.changed = 0

    @cached_property
    def encoder(self) -> SentenceEncoder:
        from ...model.runtime import pick_runtime
        from ...model.sentences import SENTENCE_MODEL, SentenceEncoder, resolve_sentence_model

        name = resolve_sentence_model(self.sentences or self.store.sentences or SENTENCE_MODEL)
        encoder = SentenceEncoder(name, pick_runtime(self.device))
        self.store.use_model(name)
        return encoder

    def read(self, readings: Iterable[Reading]) -> None:
        stored, heard, found = self.store.stamps(), self.store.heard(), list[Found]()
        stamps = {each.media: (each, each.stamp(heard)) for each in readings}
        due = [each for each, stamp in stamps.values() if stored.get(str(each.media)) != stamp]
        with progress("Reading subtitles", len(due)) as advance:
            for reading, outcome in local_runner(self.workers)(Reading.read, due):
                if isinstance(outcome, Unreadable):
                    self.failures[str(reading.media)] = str(outcome)
                else:
                    lines, origin = (
                        (outcome[0], SUBTITLES) if outcome[0] else (self.store.speech(reading.source), TRANSCRIBED)
                    )
                    found.append((reading, stamps[reading.media][1], lines, origin, outcome[1]))
                if len(found) >= VIDEOS_AT_ONCE or sum(len(each[2]) for each in found) >= LINES_AT_ONCE:
                    self._save(found)
                    found = []
                advance(1)
        self._save(found)

    def transcribe(self, readings: list[Reading], model: str) -> None:
        origins, heard = self.store.origins(), self.store.heard()
        lacking = (each for each in readings if origins.get(str(each.media)) != SUBTITLES)
        if not (due := {each.source: each for each in lacking if heard.get(each.source, 0) < each.duration}):
            return
        from ...model.runtime import pick_runtime
        from ...model.speech import Transcriber

        transcriber = Transcriber(model, pick_runtime(self.device))
        left = sum(each.duration - heard.get(source, 0) for source, each in due.items())
        with progress("Transcribing", left, amount=describe_time) as advance:
            for source, reading in due.items():
                since = heard.get(source, 0)
                try:
                    for until, lines in transcriber.listen(reading.media, since, reading.duration):
                        self.store.add_speech(source, until, lines)
                        advance(until - since)
                        since = until
                except Unreadable as cause:
                    self.failures[str(reading.media)] = str(cause)
                self.read(each for each in readings if each.source == source)

    def _save(self, found: list[Found]) -> None:
        ids = [self.store.transcript_id(lines, origin) for _, _, lines, origin, _ in found]
        new = {name: (each[2], each[3]) for name, each in zip(ids, found) if name and not self.store.has(name)}
        vectors = self.encoder([line.text for lines, _ in new.values() for line in lines]) if new else np.empty(0)
        with self.store.transaction():
            for name, (lines, origin) in new.items():
                own, vectors = vectors[: len(lines)], vectors[len(lines) :]
                passage = passages(np.zeros(len(lines)), *np.array([line[:2] for line in lines]).T)
                self.store.add_transcript(name, origin, lines, window_vectors(own, passage))
            for name, (reading, stamp, _, _, problems) in zip(ids, found):
                self.store.set_video(str(reading.media), stamp, name, problems)
        self.changed += len(new)


def update_words(
    library: Cache,
    named: set[str],
    unwanted: Unwanted,
    speech: str | None,
    sentences: str | None,
    device: str | None,
    workers: int | None,
) -> tuple[int, bool]:
    """Of the `named` videos; `speech` is a Whisper model. Returns how many got new words, and whether any has words."""
    assert library.path and library.library
    videos, away = library.videos, library.library.away
    with open_store(library.path, writing=True) as store:
        update = WordsUpdate(store, sentences, device, workers)
        if sentences and sentences != store.sentences:
            _ = update.encoder
        known = store.stamps()
        rows = [
            (Path(name), source, duration)
            for name, source, duration in zip(videos["id"], videos["source"], videos["duration"])
            if name in named or (name not in known and Path(name).is_file())
        ]
        sidecars = find_sidecars(path for path, _, _ in rows)
        readings = [Reading(*row, list(filterfalse(unwanted, sidecars.get(row[0], [])))) for row in rows]
        update.read(readings)
        if speech:
            update.transcribe([each for each in readings if str(each.media) in named], speech)
        store.keep_only([*videos["id"], *away], [*videos["source"], *away.values()])
        broken = {name: why for video, some in store.problems().items() if video in named for name, why in some.items()}
        if problems := broken | update.failures:
            lines = listing((f"{name}: {cause}" for name, cause in problems.items()), 100)
            say(f"Words that are left out ({len(problems):,}):\n{lines}")
        if update.changed:
            say(f"Indexed the words of {counted(update.changed, 'video')}.")
        return update.changed, bool(store.origins())
