"""Queries over 1,000 hours with subtitles, and transcription beside plain transformers. These need real weights."""

from collections.abc import Iterator
from pathlib import Path

import av
import numpy as np
import transformers

from prvr.cache import open_cache
from prvr.model import pick_runtime
from prvr.model.sentences import SENTENCE_MODEL, SentenceEncoder
from prvr.model.speech import RATE, Transcriber
from prvr.model.words import window_vectors
from prvr.search.indexing import WHISPER
from prvr.search.words.store import SUBTITLES, open_store, words_path
from prvr.video.sound import whole_sound
from prvr.video.subtitles import Line

from .inputs import Inputs
from .libraries import library
from .measure import Row, command, ffmpeg, timed
from .searching import QUERIES, warm_queries

SENTENCES, LINE_SECONDS = 5000, 4


def run(inputs: Inputs) -> Iterator[Row]:
    path, texts = library(inputs, 1000), inputs.captions(QUERIES)
    words_path(path).unlink(missing_ok=True)
    try:
        lines = _subtitle(path, inputs.queries(SENTENCES))
        warm, note = warm_queries(path, texts)
        note += f"; {lines:,} lines in {words_path(path).stat().st_size / 1e6:,.0f} MB"
        yield Row("A warm query, 1,000 hours with subtitles", warm, note=note)
        yield Row("The same from cold", command("prvr-search", "query", texts[0], "--cache", path)[0])
    finally:
        words_path(path).unlink()
    if inputs.data:
        yield from _transcription(inputs, sorted((inputs.data / "speech").glob("*.flac")))


def _subtitle(path: Path, sentences: list[str]) -> int:
    """Every video gets those sentences in a random order. With their neighbours, no two lines have one vector."""
    vectors, random = SentenceEncoder(SENTENCE_MODEL, pick_runtime())(sentences), np.random.default_rng(0)
    videos, total = open_cache(path).videos, 0
    with open_store(path, writing=True) as store:
        store.use_model(SENTENCE_MODEL)
        with store.transaction():
            for name, duration in zip(videos["id"], videos["duration"]):
                rows = random.integers(len(sentences), size=int(duration // LINE_SECONDS))
                lines = [Line(LINE_SECONDS * n, LINE_SECONDS * (n + 0.9), sentences[row]) for n, row in enumerate(rows)]
                store.add_transcript(name, SUBTITLES, lines, window_vectors(vectors[rows], 0 * rows))
                store.set_video(name, "", name, {})
                total += len(lines)
    return total


def _transcription(inputs: Inputs, sentences: list[Path]) -> Iterator[Row]:
    """Both at this machine's fastest precision, without loading the model. The peer starts from decoded sound."""
    runtime = pick_runtime()
    ours = Transcriber(WHISPER, runtime)
    plain = transformers.pipeline("automatic-speech-recognition", WHISPER, dtype=runtime.dtype, device=runtime.device)
    for label, pause, repeats in (("unbroken speech", 0.3, 3), ("a sentence every half minute", 24, 1)):
        files = sentences * repeats
        graph = "".join(f"[{n}]apad=pad_dur={pause}[s{n}];" for n in range(len(files)))
        graph += "".join(f"[s{n}]" for n in range(len(files))) + f"concat={len(files)}:v=0:a=1"
        options = [*(part for file in files for part in ("-i", file)), "-filter_complex", graph]
        path = inputs.made(f"speech-{pause}.flac", lambda path, options=options: ffmpeg(*options, path))
        seconds = _length(path)
        (sound,) = whole_sound(path, 0, seconds, RATE, 1)
        yield Row(
            f"Transcribing {seconds:.0f} s of {label}, {runtime.precision}",
            timed(lambda path=path, seconds=seconds: list(ours.listen(path, 0, seconds))),
            "transformers' pipeline, greedy",
            timed(lambda sound=sound: plain(sound, return_timestamps=True, generate_kwargs={"num_beams": 1})),
        )


def _length(path: Path) -> float:
    with av.open(path) as container:
        return (container.duration or 0) / av.time_base
