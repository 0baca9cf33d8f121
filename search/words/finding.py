"""Find the lines of a library's timed text that match a query."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from ...model.runtime import pick_runtime
from ...model.sentences import SentenceEncoder
from ...model.words import EXACT_WEIGHT, NEIGHBOURS, ExactWords, passages, term_weights, terms_of, with_neighbours
from ..hubs import WEAK_BELOW
from .store import Store, open_store, signs_of

BY_SIGNS, BY_BITS, BY_MEANING, BY_WORDS = 2000, 250, 60, 40  # lines that each step of the search passes on
LINES_IN_CACHE = 1 << 13
RARE = 3000  # lines. A commoner word's count is estimated, and it finds a line only with the query's other words
# From a line's score to the scale of a picture's `strength`. docs/words.md has the measurement.
JUST_A_MATCH, STRENGTH_A_POINT, ALL_WORDS = 0.65, 5.0, 0.35
ADDS = 0.12  # the share of the query that a neighbouring line must add, to join the moment


@dataclass(frozen=True)
class Said:
    video: str
    start: float
    end: float
    text: str
    origin: str
    strength: float


class Words:
    """Only a bit for each number of each line's vector is in memory. The best lines by those are read from the file."""

    def __init__(self, library: Path, videos: dict[str, int], earlier: Words | None = None) -> None:
        self.library, self.rows = library, videos
        with open_store(library) as store:
            self.sentences, self.copies = store.sentences, dict[str, list[str]]()
            for path, transcript in store.execute("SELECT path, transcript FROM videos") if store.sentences else ():
                if transcript and path in videos:
                    self.copies.setdefault(transcript, []).append(path)
            every = store.execute("SELECT * FROM transcripts ORDER BY first") if self.copies else ()
            rows = [row for row in every if row[0] in self.copies]
        self.ids, self.origins, firsts, counts, signs = zip(*rows) if rows else [()] * 5
        self.transcript = np.repeat(np.arange(len(rows), dtype=np.int32), np.array(counts, int))  # of each line
        self.numbers = np.concatenate([np.arange(a, a + n) for a, n in zip(firsts, counts)] or [[]]).astype(int)
        self.signs = np.frombuffer(b"".join(signs), np.uint64).reshape(len(self.numbers) or 1, -1).T.copy()
        if earlier and earlier.sentences == self.sentences and "encoder" in vars(earlier):
            self.encoder = earlier.encoder

    def __bool__(self) -> bool:
        return bool(self.ids)

    @cached_property
    def encoder(self) -> SentenceEncoder:
        return SentenceEncoder(self.sentences or "", pick_runtime("cpu"))

    def best(self, query: str, vector: np.ndarray, count: int, within: np.ndarray | None = None) -> Iterator[Said]:
        """For a query and its encoder's `vector`, best first. `within` [V] says of which videos."""
        places = np.arange(len(self.numbers))
        if within is not None:
            wanted = [any(within[self.rows[path]] for path in self.copies[name]) for name in self.ids]
            places = places[np.array(wanted)[self.transcript]]
        if not len(places):
            return
        terms = terms_of(query)
        with open_store(self.library) as store:
            exact, weights = self._by_words(store, terms, places)
            found = np.union1d(self._by_meaning(store, vector, places, max(BY_MEANING, count)), exact)
            around = (found[:, None] + np.arange(-len(NEIGHBOURS), len(NEIGHBOURS) + 1)).clip(0, len(self.numbers) - 1)
            read, rows = self._read(store, np.unique(around), "start, end, text, vector")
        if not rows:  # indexing has just replaced them
            return
        starts, ends, texts, vectors = zip(*rows)
        breaks = self.transcript[read] + np.cumsum(np.diff(read, prepend=0) > 1)
        passage = passages(breaks, np.array(starts), np.array(ends))
        having = ExactWords.of(texts).having(terms, len(texts))
        share = (with_neighbours(having, passage).clip(max=1) * weights).sum(1)
        # A name or a rare term means little to the encoder, so a line that has every word of the query gets more.
        scores = _cosines(vectors, vector) + EXACT_WEIGHT * share + ALL_WORDS * share**4
        for line in sorted(np.flatnonzero(np.isin(read, found)).tolist(), key=lambda line: -scores[line]):
            first, last = _grown(line, having, weights, passage)
            strength = WEAK_BELOW + STRENGTH_A_POINT * float(scores[line] - JUST_A_MATCH)
            text, transcript = " ".join(texts[first : last + 1]), int(self.transcript[read[line]])
            for video in self.copies[self.ids[transcript]]:
                if within is None or within[self.rows[video]]:
                    yield Said(
                        video, starts[first], max(ends[first : last + 1]), text, self.origins[transcript], strength
                    )

    def _by_meaning(self, store: Store, vector: np.ndarray, places: np.ndarray, count: int) -> np.ndarray:
        if len(places) > (wanted := max(BY_SIGNS, 2 * count)):
            own = signs_of(vector[None]).T
            blocks = np.split(self.signs, range(LINES_IN_CACHE, len(self.numbers), LINES_IN_CACHE), axis=1)
            differing = np.concatenate([np.bitwise_count(signs ^ own).sum(0, np.uint16) for signs in blocks])
            distances = differing[places].astype(np.int32)  # without AVX-512, 16 bits partition nine times as slowly
            near = places[distances <= np.partition(distances, wanted)[wanted]]
            places = near[np.argsort(differing[near], kind="stable")[:wanted]]
            # The query's own numbers against those bits tell more, and each line that is left costs a read of the disk.
            bits = np.unpackbits(self.signs[:, places].T.copy().view(np.uint8), axis=1, count=len(vector))
            places = np.sort(places[np.argsort(-np.einsum("nd,d->n", bits, vector))[: max(BY_BITS, 2 * count)]])
        places, rows = self._read(store, places, "vector")
        return places[np.argsort(-_cosines([row[0] for row in rows], vector))[:count]] if rows else places

    def _by_words(self, store: Store, terms: list[str], places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The lines with most of the query's rare words or with all of its words, and each term's weight."""
        first, last, total = int(self.numbers[0]), int(self.numbers[-1]), len(self.numbers)
        postings = [store.exact.lines_with(term, most=RARE) for term in terms]
        counts = [
            len(each) if len(each) < RARE else RARE * (last - first) / max(1, each[-1] - first) for each in postings
        ]
        weights, gains = term_weights(np.minimum(counts, total), total), np.zeros(total, np.float32)
        for numbers, weight in zip(postings, weights):
            gains[self._places(numbers)] += weight * (len(numbers) < RARE)
        if terms:
            among = int(self.numbers[places[0]]), int(self.numbers[places[-1]])
            gains[self._places(store.exact.lines_with(*terms, most=RARE // 10, among=among))] = 1
        places = places[gains[places] > 0]
        return places[np.argsort(-gains[places], kind="stable")[:BY_WORDS]], weights

    def _places(self, numbers: np.ndarray) -> np.ndarray:
        """Of those of the file's lines that this snapshot has."""
        places = np.searchsorted(self.numbers, numbers).clip(max=len(self.numbers) - 1)
        return places[self.numbers[places] == numbers]

    def _read(self, store: Store, places: np.ndarray, columns: str) -> tuple[np.ndarray, list[tuple]]:
        asked = f"SELECT number, {columns} FROM lines WHERE number IN (SELECT value FROM json_each(?)) ORDER BY number"
        rows = store.execute(asked, [json.dumps(self.numbers[places].tolist())]).fetchall()
        return self._places(np.array([row[0] for row in rows], int)), [row[1:] for row in rows]


def _cosines(stored: list[bytes] | tuple[bytes, ...], query: np.ndarray) -> np.ndarray:
    """Not as a matrix product, whose threads would go on spinning while others need the cores."""
    vectors = np.frombuffer(b"".join(stored), np.int8).reshape(len(stored), -1).astype(np.float32)
    return np.einsum("nd,d->n", vectors, query) / np.sqrt(np.einsum("nd,nd->n", vectors, vectors))


def _grown(line: int, having: np.ndarray, weights: np.ndarray, passage: np.ndarray) -> tuple[int, int]:
    """A sentence can run over several lines, so a moment takes in those beside it that have more of the query."""
    edges, missing = [line, line], 1 - having[line]
    for side, step in enumerate((-1, 1)):
        while 0 <= (near := edges[side] + step) < len(passage) and passage[near] == passage[line]:
            if (having[near] * missing) @ weights < ADDS:
                break
            edges[side], missing = near, missing * (1 - having[near])
    return edges[0], edges[1]
