"""Open a library or a dataset's cache, and find moments in it."""

import os
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ..cache.contents import Cache
from ..cache.encode import embed_frames
from ..cache.file import open_cache
from ..common.console import say
from ..common.errors import Unreadable, UserError
from ..eval.gallery import TRACKS
from ..manifests.records import MAX_QUERY_CHARACTERS
from ..manifests.times import parse_seconds
from ..model.clip import VideoCLIP
from ..model.identity import same_model
from ..model.runtime import pick_runtime
from ..video.still import MAX_BYTES, read_still
from .files import spellings
from .hits import Hit, one_list
from .hubs import WEAK_BELOW, everyday_bank, frame_hubness, score_scale
from .moments import CLIPS_A_RESULT, Moments
from .queries import Query, notes_on
from .ranker import Ranker
from .shortlist import is_large
from .words.finding import Said, Words
from .words.store import words_path

MAX_RESULTS = 1000

Image = str | Path | bytes
Like = str | tuple[str | Path, float]  # "VIDEO@TIME", or the two apart


class Library:
    """A snapshot of a cache. Queries are encoded on the CPU, where a sentence takes a few milliseconds."""

    def __init__(self, cache: Cache, earlier: Library | None = None) -> None:
        """It takes over what still holds of an `earlier` snapshot."""
        self.cache = cache
        if (
            earlier
            and same_model(earlier.cache.adapter, cache.adapter)
            and _may_round(earlier.cache) == _may_round(cache)
        ):
            self.model = earlier.model
        else:
            self.model = self._build_model(without="image")
        if cache.library and cache.clips.hubness is None and not is_large(cache.clips.times.size):  # as 0.1.0 made it
            bank = everyday_bank(self.model)
            clips = replace(cache.clips, hubness=frame_hubness(cache.clips.embeddings, bank))
            self.cache = cache = replace(cache, clips=clips, bank=bank)
        self.ranker = Ranker(cache, earlier.ranker if earlier else None)
        self.rows = {name: row for row, name in enumerate(cache.videos["id"])}
        self.ids, self.durations, self.words = list(self.rows), cache.videos["duration"].tolist(), None
        self.moments = Moments(self.ranker, self.ids)
        if cache.library and cache.path and words_path(cache.path).exists():
            self.words = Words(cache.path, self.rows, earlier.words if earlier else None)
        elif cache.library and cache.path and cache.library.worded:
            say(f"{words_path(cache.path)} is missing, so only pictures are searched. Copy it too, or index again.")

    def search(
        self,
        query: str | Tensor | Query | None = None,
        top: int = 10,
        *,
        image: Image | None = None,
        like: Like | None = None,
        under: str | Path | None = None,
        tracks: str = "both",
    ) -> list[Hit]:
        """The best moments for a sentence, for an `image`, or `like` another; perhaps only `under` a folder or video.

        A sentence is matched with the `tracks` "pictures", "words" or "both". Moments that touch count as one.
        """
        if not 1 <= top <= MAX_RESULTS:
            raise UserError(f"--top is {top}. Ask for 1 to {MAX_RESULTS:,} results.")
        if tracks not in TRACKS:
            raise UserError(f"There are no tracks '{tracks}'. Choose from: {', '.join(TRACKS)}.")
        within = self._videos_under(under) if under else None
        if query is None or isinstance(query, str):
            query = self.ask(query, image=image, like=like)
            for note in query.notes:
                say(note)
        query = Query(query) if isinstance(query, Tensor) else query
        if tracks == "words" and not (query.text and self.words):
            raise UserError(
                f"{self.cache.path} has no words. Index videos that have subtitles, or index with --speech."
                if query.text
                else "Words are found only by a sentence. Leave out --tracks."
            )
        said = self._said(query.text, top, within) if query.text and tracks != "pictures" else iter(())
        with ThreadPoolExecutor(1) as beside:  # words wait on SQLite and on Python, and pictures on memory
            words = beside.submit(list, said)
            return one_list([] if tracks == "words" else self.moments.best(query, top, within), words.result(), top)

    def ask(self, text: str | None = None, *, image: Image | None = None, like: Like | None = None) -> Query:
        if text is not None and image is None and like is None:
            return Query(self.embed(text), text=text, notes=notes_on(text, self.model))
        if image is not None and text is None and like is None:
            return Query(self._embed_picture(image), worded=False)
        if like is not None and text is None and image is None:
            video, time = self._place(like)
            return Query(torch.from_numpy(self._frame(video, time)).float(), worded=False, origin=(video, time))
        raise UserError("Ask by one of these: a sentence, --image FILE, or --like VIDEO@TIME.")

    @torch.no_grad()
    def embed(self, text: str) -> Tensor:
        if not 0 < len(text.strip()) <= MAX_QUERY_CHARACTERS:
            raise UserError(
                f"A query takes 1 to {MAX_QUERY_CHARACTERS:,} characters. Describe the moment in a sentence."
            )
        return self.model.encode_text(self.model.tokenize([text])[0])[0]

    def timeline(self, query: Query, video: str, points: int = 80, hits: Iterable[Hit] = ()) -> list[list[float]]:
        """[time, score] pairs over a whole video, each the best frame of its stretch. Words among `hits` raise it."""
        scores, times, _ = self.moments.curve(query, self.cache.clips.of_video(self.rows[video]))
        for hit in (hit for hit in hits if hit.text and hit.video == video):
            during = (hit.start <= times) & (times <= hit.end)
            during[abs(times - hit.peak).argmin()] = True
            scores[during] = np.maximum(scores[during], hit.score)
        stretches = np.array_split(np.arange(len(times)), min(points, len(times)))
        return [
            [float(times[best]), round(float(scores[best]), 4)] for best in (s[scores[s].argmax()] for s in stretches)
        ]

    def file(self, video: str) -> Path | None:
        """Only what was indexed has one."""
        return Path(video) if self.cache.library and video in self.rows else None

    def duration(self, video: str) -> float:
        return self.durations[self.rows[video]]

    def _build_model(self, without: str) -> VideoCLIP:
        model = self.cache.adapter.build()
        delattr(model, without)
        model.place(pick_runtime("cpu"), lazy_words=True)
        return model.in_int8() if _may_round(self.cache) else model

    @cached_property
    def _picture_model(self) -> VideoCLIP:
        return self._build_model(without="text")

    def _embed_picture(self, image: Image) -> Tensor:
        """As a clip in which nothing moves, for models whose frames see each other."""
        name = "The picture" if isinstance(image, bytes) else image
        try:
            if not isinstance(image, bytes):
                with Path(image).expanduser().open("rb") as file:
                    image = file.read(MAX_BYTES + 1)
            pixels = read_still(image, self.model.picture.for_search())
        except (OSError, Unreadable) as cause:
            raise UserError(f"{name} cannot be used: {getattr(cause, 'strerror', cause)}.") from None
        clip = np.repeat(pixels[None, None], self.model.spec.frames or 1, 1)
        return torch.from_numpy(embed_frames(self._picture_model, clip)[1][0, clip.shape[1] // 2]).float()

    def _place(self, like: Like) -> tuple[str, float]:
        name, time = like.rpartition("@")[::2] if isinstance(like, str) else like
        if not name:
            raise UserError(f"--like '{like}' needs a video and a time, as in holiday.mp4@1:05.")
        video = next((each for each in (str(name), *spellings(name)) if each in self.rows), None)
        if video is None:
            raise UserError(f"{name} is not in {self.cache.path}. Give its path as a result shows it, or index it.")
        if not 0 <= (seconds := parse_seconds("--like", time)) <= self.duration(video) + 0.05:
            raise UserError(f"{name} has no picture at {seconds:g} s. Give a time up to {self.duration(video):.1f} s.")
        return video, seconds

    def _frame(self, video: str, time: float) -> np.ndarray:
        """The embedding of the frame nearest to a time."""
        clips = self.cache.clips
        order, times = clips.in_order(rows := clips.of_video(self.rows[video]))
        clip, frame = divmod(int(order[abs(times - time).argmin()]), clips.times.shape[1])
        return clips.embeddings[rows.start + clip, frame]

    def _videos_under(self, folder: str | Path) -> np.ndarray:
        ids, places = self.cache.videos["id"], [str(folder), *spellings(folder)]
        inside = ids.isin(places) | ids.str.startswith(tuple(place.rstrip(os.sep) + os.sep for place in places))
        if not inside.any():
            raise UserError(f"{self.cache.path} has no video under {folder}. prvr-search info lists its folders.")
        return inside.to_numpy()

    def _said(self, text: str, top: int, videos: np.ndarray | None) -> Iterator[Hit]:
        """Each with the score of a picture that matches as strongly. Only taking them looks them up."""
        if not self.words:
            return iter(())
        (mean, spread), count = self._scale, CLIPS_A_RESULT * (top + 1)

        def as_hit(said: Said) -> Hit:
            end = min(max(said.end, said.start + 0.5), self.duration(said.video))
            score, weak = mean + spread * said.strength, said.strength < WEAK_BELOW
            return Hit(said.video, said.start, end, score, (said.start + end) / 2, weak, said.text, said.origin)

        found = map(as_hit, self.words.best(text, self.words.encoder([text])[0], count, videos))
        return islice((hit for hit in found if hit.start < hit.end), count)

    @cached_property
    def _scale(self) -> tuple[float, float]:
        return score_scale(self.cache)


def _may_round(cache: Cache) -> bool:
    """A dataset's cache is asked as evaluation asks it."""
    return cache.library is not None and not cache.library.library.exact


def open_library(path: Cache | str | Path = "library.h5") -> Library:
    return Library(path if isinstance(path, Cache) else open_cache(path))
