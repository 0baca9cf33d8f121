"""Transcribe speech with Whisper. It hears only what a detector takes for a voice, as it invents words elsewhere."""

import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..common.extras import need
from ..video.picture import readable
from ..video.sound import whole_sound
from ..video.subtitles import Line, tidy
from .device import kind_of
from .hub import from_transformers
from .runtime import Runtime

RATE = 16_000
BLOCK_SECONDS = {"cpu": 180, "gpu": 1800}  # listened to at a time, which is what a kill can lose
WINDOWS_A_BATCH = {"cpu": 8, "gpu": 64}
WINDOW_SECONDS, PAUSE_SECONDS = 29, 2  # Whisper hears 30 s; a longer pause ends a window
TOKENS_A_SECOND = 14  # the fastest speech in the scripts that take most
REPETITIVE = 2.4  # text that compresses more is Whisper going round in circles
GUESSING = -1.0  # the mean log-probability below which it is making words up, as its authors have it

Window = tuple[int, int]  # samples


class Transcriber:
    def __init__(self, name: str, runtime: Runtime) -> None:
        threads = torch.get_num_threads()
        self.silero = need("onnxruntime", "speech") and need("silero_vad", "speech")
        torch.set_num_threads(threads)  # which importing that sets to one
        self.detector, self.runtime = self.silero.load_silero_vad(sequence=True), runtime
        with from_transformers(name) as transformers:
            self.processor = transformers.WhisperProcessor.from_pretrained(name)
            whisper = transformers.WhisperForConditionalGeneration.from_pretrained(name, dtype=runtime.dtype)
        self.model = whisper.to(runtime.device).eval()

    def listen(self, path: Path, start: float, duration: float) -> Iterator[tuple[float, list[Line]]]:
        """From `start` on, a block at a time: how far it has got, and what was said."""
        while start < duration:
            end = min(duration, start + BLOCK_SECONDS[kind_of(self.runtime.device)])
            with readable():
                (sound,) = whole_sound(path, start, end, RATE, 1)
            windows = self._windows(sound)
            if end < duration and windows and windows[-1][0] and windows[-1][1] > len(sound) - PAUSE_SECONDS * RATE:
                end = start + windows.pop()[0] / RATE  # it may go on, so the next block starts with it
            yield end, tidy(Line(start + a, start + b, text) for a, b, text in self._transcribe(sound, windows))
            start = end

    def _windows(self, sound: np.ndarray) -> list[Window]:
        windows: list[Window] = []
        options = {"max_speech_duration_s": WINDOW_SECONDS, "speech_pad_ms": 200}
        for speech in (
            self.silero.get_speech_timestamps_sequence(sound, self.detector, **options) if sound.any() else ()
        ):
            first, last = speech["start"], speech["end"]
            if (
                windows
                and first - windows[-1][1] < PAUSE_SECONDS * RATE
                and last - windows[-1][0] < WINDOW_SECONDS * RATE
            ):
                first = windows.pop()[0]
            windows.append((first, last))
        return windows

    def _transcribe(self, sound: np.ndarray, windows: list[Window]) -> Iterator[Line]:
        """Whisper may stop before a sentence that its window cuts off. It then hears the rest again."""
        size = WINDOWS_A_BATCH[kind_of(self.runtime.device)]
        while windows := sorted(windows, key=lambda window: window[1] - window[0]):
            some, windows = windows[:size], windows[size:]
            for (first, last), (tokens, chances) in zip(some, self._decode([sound[a:b] for a, b in some])):
                lines = list(self._lines(tokens, chances, first / RATE, last / RATE))
                yield from lines
                if lines and first + RATE < (reached := round(lines[-1].end * RATE)) < last - PAUSE_SECONDS * RATE:
                    windows.append((reached, last))

    @torch.no_grad()
    def _decode(self, sounds: list[np.ndarray]) -> Iterator[tuple[list[int], list[float]]]:
        """Each sound's tokens and their log-probabilities. Its language is told from itself."""
        heard, chances = self.processor(sounds, sampling_rate=RATE, return_tensors="pt").input_features, []

        def note(_: Tensor, scores: Tensor) -> Tensor:
            chances.append(scores.log_softmax(-1).amax(-1))
            return scores

        tokens = self.model.generate(
            encoder_outputs=self.model.get_encoder()(heard.to(self.runtime.device, self.runtime.dtype)),
            return_timestamps=True,
            max_new_tokens=min(440, 24 + TOKENS_A_SECOND * max(map(len, sounds)) // RATE),
            force_unique_generate_call=True,
            logits_processor=[note],
            **({"task": "transcribe"} if self.model.generation_config.is_multilingual else {}),
        )
        return zip(tokens[:, -len(chances) :].tolist(), torch.stack(chances, 1).tolist())

    def _lines(self, tokens: list[int], chances: list[float], start: float, end: float) -> Iterator[Line]:
        """Whisper writes a time, words, and a time again, in steps of 20 ms."""
        tokenizer: Any = self.processor.tokenizer
        zero, since, words = self.model.generation_config.no_timestamps_token_id + 1, start, []
        for place, token in enumerate([*tokens, None]):
            if token is not None and token < zero:
                words += [place] * (token < tokenizer.eos_token_id)
                continue
            time = end if token is None else min(end, start + 0.02 * (token - zero))
            text = tokenizer.decode([tokens[place] for place in words])
            sure = words and np.mean([chances[place] for place in words]) > GUESSING
            if sure and since < end and len(text.encode()) < REPETITIVE * len(zlib.compress(text.encode())):
                yield Line(since, time, text)
            since, words = time, []
