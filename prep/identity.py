"""The content of each of a dataset's videos, remembered so that a rerun reads only the files that have changed."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ..common.console import progress
from ..common.files import read_note, write_note
from ..video.fingerprints import fingerprint, glance, glance_in, is_whole, stamp

SAVE_EVERY_SECONDS = 30
READERS = 8  # on a network disk this is mostly waiting


class Identities:
    def __init__(self, note: Path) -> None:
        self.note, remembered = note, read_note(note)
        self.by_file: dict[str, list[str]] = remembered.get("files", {})  # path -> stamp and fingerprint
        self.confirmed: dict[str, str] = remembered.get("confirmed", {})  # what 0.1.0 packed -> whole fingerprint
        self.contents: dict[str, str] = {}  # by video id; a glance, where nothing else looks alike
        self.failures: dict[str, str] = {}
        self._stamps: dict[str, tuple[str, str]] = {}
        self._saved_at = time.monotonic()

    def identify(self, media: Mapping[str, Path], packed: Iterable[str]) -> None:
        """Look at each file. Those that look like another, or like one that is `packed`, are read through."""

        def look(video_id: str) -> str:
            self._stamps[video_id] = path, now = str(media[video_id].resolve()), stamp(media[video_id])
            then, content = self.by_file.get(path, ("", ""))
            return content if then == now else glance(media[video_id])

        self._read("Looking at the videos", media, list(media), look)
        alike = Counter(map(glance_in, [*self.contents.values(), *packed]))
        unsure = [name for name, known in self.contents.items() if not is_whole(known) and alike[known] > 1]
        self._read("Reading changed videos", media, unsure, lambda name: fingerprint(media[name], self.contents[name]))
        self.save()

    def learn(self, video_id: str, content: str) -> None:
        self.contents[video_id] = content
        if is_whole(content) and video_id in self._stamps:
            self.by_file[self._stamps[video_id][0]] = [self._stamps[video_id][1], content]
        if time.monotonic() - self._saved_at > SAVE_EVERY_SECONDS:
            self.save()

    def save(self) -> None:
        write_note(self.note, {"files": self.by_file, "confirmed": self.confirmed})
        self._saved_at = time.monotonic()

    def _read(self, task: str, media: Mapping[str, Path], video_ids: list[str], read: Callable[[str], str]) -> None:
        threads = ThreadPoolExecutor(READERS)
        try:
            with progress(task, len(video_ids)) as advance:
                for video_id, future in [(each, threads.submit(read, each)) for each in video_ids]:
                    try:
                        content = future.result()
                    except OSError as error:
                        self.failures[video_id] = f"{media[video_id]}: it cannot be read ({error.strerror})"
                        self.contents.pop(video_id, None)
                    else:
                        self.learn(video_id, content)
                    advance(1)
        finally:
            threads.shutdown(cancel_futures=True)
