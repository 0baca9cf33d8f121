"""Transcribe speech with Whisper. It hears only what a detector takes for a voice, as it invents words elsewhere."""

import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..common.extras import need
from ..video.picture import readable
from ..video.sound import whole_sound
from ..video.subtitles import Line, tidy
from .hub import from_transformers
from .runtime import Runtime

RATE = 16_000
BLOCK_SECONDS = {"cpu": 180, "cuda": 1800}  # listened to at a time, which is what a kill can lose
WINDOWS_A_BATCH = {"cpu": 8, "cuda": 64}
WINDOW_SECONDS, PAUSE_SECONDS = 29, 2  # Whisper hears 30 s; a longer pause ends a window
TOKENS_A_SECOND = 14  # the fastest speech in the scripts that take most
REPETITIVE = 2.4  # text that compresses more is Whisper going round in circles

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
            end = min(duration, start + BLOCK_SECONDS.get(self.runtime.device.type, BLOCK_SECONDS["cpu"]))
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

    @torch.no_grad()
    def _transcribe(self, sound: np.ndarray, windows: list[Window]) -> Iterator[Line]:
        """Each window's language is told from that window."""
        size = WINDOWS_A_BATCH.get(self.runtime.device.type, WINDOWS_A_BATCH["cpu"])
        windows = sorted(windows, key=lambda window: window[1] - window[0])
        for some in (windows[at : at + size] for at in range(0, len(windows), size)):
            heard = self.processor([sound[a:b] for a, b in some], sampling_rate=RATE, return_tensors="pt")
            encoded = self.model.get_encoder()(heard.input_features.to(self.runtime.device, self.runtime.dtype))
            most = min(440, 24 + TOKENS_A_SECOND * (some[-1][1] - some[-1][0]) // RATE)
            task = {"task": "transcribe"} if self.model.generation_config.is_multilingual else {}
            tokens = self.model.generate(
                encoder_outputs=encoded,
                return_timestamps=True,
                max_new_tokens=most,
                force_unique_generate_call=True,
                **task,
            )
            for (first, last), row in zip(some, tokens.tolist()):
                yield from self._lines(row, first / RATE, last / RATE)

    def _lines(self, tokens: list[int], start: float, end: float) -> Iterator[Line]:
        """Whisper writes a time, words, and a time again, in steps of 20 ms."""
        tokenizer: Any = self.processor.tokenizer
        zero, since, words = self.model.generation_config.no_timestamps_token_id + 1, start, []
        for token in [*tokens, None]:
            if token is not None and token < zero:
                words += [token] * (token < tokenizer.eos_token_id)
                continue
            time = end if token is None else min(end, start + 0.02 * (token - zero))
            text = tokenizer.decode(words)
            if since < end and len(text.encode()) < REPETITIVE * len(zlib.compress(text.encode())):
                yield Line(since, time, text)
            since, words = time, []
