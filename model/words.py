"""How a query matches a line of timed text: by meaning and by its exact words, both in a window of lines around it."""

import json
import re
import sqlite3
from collections.abc import Iterable, Sequence

import numpy as np

NEIGHBOURS = (0.5, 0.25)  # what the next line to each side counts for, and the one after it
PAUSE_SECONDS = 3  # lines that are further apart are no neighbours
EXACT_WEIGHT = 0.3  # of the share of the query's words that a window has, beside its cosine
MAX_TERMS = 32
# Thai, Lao, Burmese, Khmer, Japanese, Chinese and Korean, in which spaces do not set words apart.
UNSPACED = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]{2,}")
BETWEEN_WORDS = re.compile(r"[\s\0-/:-@\[-`{-\xbf\u2000-\u206f\u3000-\u303f\uff01-\uff0f\uff1a-\uff20\ud800-\udfff]+")
TOKENIZER = "porter unicode61 remove_diacritics 2 categories 'L* N* M*'"


def passages(video: np.ndarray, start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """A number for each line, which it shares with those that follow it without a pause."""
    apart = (video[1:] != video[:-1]) | (start[1:] - end[:-1] > PAUSE_SECONDS)
    return np.concatenate([[0], np.cumsum(apart)])[: len(video)]


def with_neighbours(values: np.ndarray, passage: np.ndarray) -> np.ndarray:
    """[N,D] -> [N,D]"""
    sums = values.astype(np.float32)
    for step, weight in enumerate(NEIGHBOURS, 1):
        near = np.float32(weight) * (passage[step:] == passage[:-step])[:, None]
        sums[step:] += near * values[:-step]
        sums[:-step] += near * values[step:]
    return sums


def window_vectors(vectors: np.ndarray, passage: np.ndarray) -> np.ndarray:
    sums = with_neighbours(vectors, passage)
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)


def terms_of(query: str) -> list[str]:
    words = BETWEEN_WORDS.split(_spaced(query.lower()))
    return list(dict.fromkeys(word for word in words if any(map(str.isalnum, word))))[:MAX_TERMS]


def term_weights(counts: np.ndarray, lines: int) -> np.ndarray:
    """Each term's share of a query, given how many of all lines have it. The rare ones count most."""
    rarity = np.log((lines + 2) / (counts + 1))
    return rarity / rarity.sum()


class ExactWords:
    """SQLite's full-text index of numbered lines. It disregards case, accents and English endings."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self.connection = connection

    @staticmethod
    def of(texts: Sequence[str]) -> ExactWords:
        index = ExactWords(sqlite3.connect(":memory:"))
        index.create()
        index.add(enumerate(texts))
        return index

    def create(self) -> None:
        self.connection.execute(f"""CREATE VIRTUAL TABLE exact USING fts5(text, content='', tokenize="{TOKENIZER}")""")

    def add(self, lines: Iterable[tuple[int, str]]) -> None:
        rows = ((number, _spaced(text)) for number, text in lines)
        self.connection.executemany("INSERT INTO exact(rowid, text) VALUES (?, ?)", rows)

    def remove(self, lines: Iterable[tuple[int, str]]) -> None:
        rows = ((number, _spaced(text)) for number, text in lines)
        self.connection.executemany("INSERT INTO exact(exact, rowid, text) VALUES ('delete', ?, ?)", rows)

    def lines_with(self, *terms: str, most: int = -1, among: tuple[int, int] = (0, 2**62)) -> np.ndarray:
        """The numbers of the first lines that have all of these."""
        (found,) = self.connection.execute(  # as one row, since each would take Python's lock from other threads
            "SELECT json_group_array(rowid) FROM"
            " (SELECT rowid FROM exact WHERE exact MATCH ? AND rowid BETWEEN ? AND ? LIMIT ?)",
            (" ".join(f'"{term}"' for term in terms), *among, most),
        ).fetchone()
        return np.array(json.loads(found), int)

    def having(self, terms: Sequence[str], lines: int) -> np.ndarray:
        """[lines,terms]"""
        table = np.zeros((lines, len(terms)), np.float32)
        for column, term in enumerate(terms):
            table[self.lines_with(term), column] = 1
        return table


def _spaced(text: str) -> str:
    """Where words are not set apart, each pair of characters stands for one."""
    return UNSPACED.sub(lambda run: f" {' '.join(map(str.__add__, run[0], run[0][1:]))} ", text)
