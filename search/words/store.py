"""A library's timed text, in an SQLite file beside it. Each change is one transaction, so a kill leaves it whole."""

import json
import sqlite3
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np

from ...common.errors import UserError
from ...common.files import through_link
from ...common.formats import Format, digest
from ...model.words import ExactWords
from ...video.subtitles import Line

FORMAT = Format("prvr words", 1)
SUBTITLES, TRANSCRIBED = "subtitles", "model-transcribed"
STEPS = 127  # a vector's numbers are kept in a byte each
TABLES = (
    "about (header TEXT)",
    "videos (path TEXT PRIMARY KEY, stamp TEXT, transcript TEXT, problems TEXT)",
    "transcripts (id TEXT PRIMARY KEY, origin TEXT, first INTEGER, count INTEGER, signs BLOB)",
    "lines (number INTEGER PRIMARY KEY AUTOINCREMENT, start REAL, end REAL, text TEXT, vector BLOB)",
    "speech (source TEXT, until REAL, lines TEXT, PRIMARY KEY (source, until))",
)


def words_path(library: Path) -> Path:
    return (file := through_link(library)).with_name(f"{file.name}.words")


def signs_of(vectors: np.ndarray) -> np.ndarray:
    """[N,D] -> a bit for each number, as uint64 [N,D/64]"""
    return np.packbits(np.pad(vectors > 0, ((0, 0), (0, -vectors.shape[1] % 64))), axis=1).view(np.uint64)


@contextmanager
def open_store(library: Path, writing: bool = False) -> Iterator[Store]:
    """A reader sees it as it was at one moment."""
    path = words_path(library)
    try:
        address = f"{path.resolve().as_uri()}?mode={'rwc' if writing else 'rw'}"
        with closing(sqlite3.connect(address, timeout=60, isolation_level=None, uri=True)) as connection:
            connection.execute("PRAGMA secure_delete = ON" if writing else "BEGIN")
            yield Store(connection, path, writing)
    except sqlite3.OperationalError as error:
        raise OSError(f"{path}: {error}") from None
    except sqlite3.DatabaseError as error:
        raise UserError(f"{path} is damaged ({error}). Move it away, and run prvr-search index again.") from None


class Store:
    """A transcript is known by what it says, so copies of a video share one, and a rename encodes nothing."""

    def __init__(self, connection: sqlite3.Connection, path: Path, writing: bool) -> None:
        self.connection, self.exact, self.execute = connection, ExactWords(connection), connection.execute
        self.made = bool(self.execute("SELECT count(*) FROM sqlite_master").fetchone()[0])
        if writing and not self.made:
            with self.transaction():
                for table in TABLES:
                    self.execute(f"CREATE TABLE {table}")
                self.exact.create()
                self.execute("INSERT INTO about VALUES (?)", [FORMAT.dumps({"sentences": None})])
            self.made = True
        header = FORMAT.loads(self.execute("SELECT header FROM about").fetchone()[0], path) if self.made else {}
        self.sentences: str | None = header.get("sentences")

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self.connection:
            self.execute("BEGIN IMMEDIATE")
            yield

    def stamps(self) -> dict[str, str]:
        return dict(self.execute("SELECT path, stamp FROM videos"))

    def origins(self) -> dict[str, str]:
        """Where the words of each video that has any are from."""
        return dict(self.execute("SELECT path, origin FROM videos JOIN transcripts ON transcript = id"))

    def problems(self) -> dict[str, dict[str, str]]:
        """By video: why any of its subtitle files cannot be read."""
        rows = self.execute("SELECT path, problems FROM videos WHERE problems != '{}'")
        return {path: json.loads(problems) for path, problems in rows}

    def transcript_id(self, lines: list[Line], origin: str) -> str | None:
        return digest(lines, origin) if lines else None

    def has(self, transcript: str) -> bool:
        return bool(self.execute("SELECT 1 FROM transcripts WHERE id = ?", [transcript]).fetchone())

    def use_model(self, name: str) -> None:
        """Another one's vectors go, and every video is then read again."""
        if name != self.sentences:
            with self.transaction():
                self.execute("DELETE FROM videos WHERE transcript IS NOT NULL")
                self._drop_unused()
                self.execute("UPDATE about SET header = ?", [FORMAT.dumps({"sentences": name})])
            self.sentences = name

    def add_transcript(self, transcript: str, origin: str, lines: list[Line], vectors: np.ndarray) -> None:
        (last,) = self.execute("SELECT coalesce(max(seq), 0) FROM sqlite_sequence").fetchone()
        first = last + 1
        small = np.rint(STEPS * vectors / abs(vectors).max(1, keepdims=True)).astype(np.int8)
        rows = [(number, *line, vector.tobytes()) for number, (line, vector) in enumerate(zip(lines, small), first)]
        self.connection.executemany("INSERT INTO lines VALUES (?, ?, ?, ?, ?)", rows)
        self.exact.add(enumerate((line.text for line in lines), first))
        row = transcript, origin, first, len(lines), signs_of(vectors).tobytes()
        self.execute("INSERT INTO transcripts VALUES (?, ?, ?, ?, ?)", row)

    def set_video(self, path: str, stamp: str, transcript: str | None, problems: dict[str, str]) -> None:
        self.execute("REPLACE INTO videos VALUES (?, ?, ?, ?)", (path, stamp, transcript, json.dumps(problems)))

    def heard(self) -> dict[str, float]:
        """How far each video's speech is transcribed, by its fingerprint."""
        return dict(self.execute("SELECT source, max(until) FROM speech GROUP BY source"))

    def speech(self, source: str) -> list[Line]:
        blocks = self.execute("SELECT lines FROM speech WHERE source = ? ORDER BY until", [source])
        return [Line(*line) for (block,) in blocks for line in json.loads(block)]

    def add_speech(self, source: str, until: float, lines: list[Line]) -> None:
        self.execute("REPLACE INTO speech VALUES (?, ?, ?)", (source, until, json.dumps(lines)))

    def keep_only(self, paths: Collection[str], sources: Collection[str], thoroughly: bool = False) -> None:
        """Only if it is done `thoroughly`, which takes longer, does the index of exact words keep no trace."""
        with self.transaction():
            gone = [[path] for path in self.stamps().keys() - set(paths)]
            self.connection.executemany("DELETE FROM videos WHERE path = ?", gone)
            unheard = [[source] for source in self.heard().keys() - set(sources)]
            self.connection.executemany("DELETE FROM speech WHERE source = ?", unheard)
            if self._drop_unused() and thoroughly:
                self.execute("INSERT INTO exact(exact) VALUES ('optimize')")

    def _drop_unused(self) -> bool:
        unused = "FROM transcripts WHERE id NOT IN (SELECT transcript FROM videos WHERE transcript IS NOT NULL)"
        for span in (spans := self.execute(f"SELECT first, first + count - 1 {unused}").fetchall()):
            self.exact.remove(
                self.execute("SELECT number, text FROM lines WHERE number BETWEEN ? AND ?", span).fetchall()
            )
            self.execute("DELETE FROM lines WHERE number BETWEEN ? AND ?", span)
        self.execute(f"DELETE {unused}")
        return bool(spans)
