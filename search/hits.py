"""A result, and one list from those of pictures and those of words."""

from collections import defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Hit:
    video: str  # the file's path; in a dataset's cache, the video's id
    start: float
    end: float
    score: float
    peak: float  # when its best frame is shown
    weak: bool = False  # whether it matches the sentence little better than everyday ones do
    text: str | None = None  # what is said, if it was found by its words
    text_origin: str | None = None  # "subtitles" or "model-transcribed"

    def touches(self, other: Hit) -> bool:
        return self.video == other.video and self.start <= other.end and other.start <= self.end


def one_list(seen: Iterable[Hit], said: Iterable[Hit], top: int) -> list[Hit]:
    """By their scores, except that words never take two places in a row while pictures still match well.

    A picture's moment that a good match of words touches shows those words. Better words keep their own edges.
    """
    pictures, words, hits, places = deque(seen), deque(said), list[Hit](), defaultdict[str, list[int]](list)
    pictures_turn = False
    while (pictures or words) and len(hits) < top:
        waits = pictures and (
            not words or pictures[0].score >= words[0].score or (pictures_turn and not pictures[0].weak)
        )
        hit = pictures.popleft() if waits else words.popleft()
        if (place := next((at for at in places[hit.video] if hits[at].touches(hit)), None)) is None:
            places[hit.video].append(len(hits))
            hits.append(replace(hit, score=min(hit.score, hits[-1].score)) if hits else hit)
            pictures_turn = not waits
        elif hit.text and not (hit.weak or hits[place].text):
            hits[place] = replace(hits[place], weak=False, text=hit.text, text_origin=hit.text_origin)
    return hits
