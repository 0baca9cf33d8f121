"""What a cache records of where it came from."""

from dataclasses import dataclass, field, fields

from ..common.formats import Json
from ..video.timeline import Spans


@dataclass(frozen=True, kw_only=True)
class About:
    precision: str = "fp32"
    run: list[str] | None = None  # ways to it, as `link` gives them
    fingerprints: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class SplitAbout(About):
    """Of one split of a dataset."""

    dataset: str = ""
    split: str = "val"
    protocol: str = ""
    videos: int = 0
    expected_videos: int = 0
    damaged_videos: int = 0
    shards: list[str] | None = None
    features: list[str] | None = None  # the cache that it was derived from
    benchmark: str = "custom"
    rules: Json = field(default_factory=dict)  # of a benchmark that is not built in
    pooling: str | None = None  # if its protocol says
    event_slots: int | None = None
    fps: float | None = None  # if its frames were sampled at a fixed rate
    imported: bool = False  # whether its features are from other tools' files
    sentences: str | None = None  # the encoder, if its frames are lines of timed text
    one_space: bool = True  # whether a query's vector can be compared with a frame's
    queries_cut: int = 0
    picture_mismatch: str | None = None  # a sentence, if the frames are not the picture that the model wants
    trained_on_videos: int | None = 0  # how many of them the model saw; None if that is not known
    overlap_is_published: bool = False  # whether those are a benchmark's own

    def described(self) -> Json:
        """As `Split.describe` has it."""
        return {
            name: getattr(self, name)
            for name in ("dataset", "split", "protocol", "videos", "expected_videos", "damaged_videos")
        }


@dataclass(frozen=True)
class Indexing:
    """How a library's videos are cut into clips, and encoded."""

    frames: int
    fps: float
    exact: bool = False  # every picture, in floating point


@dataclass(frozen=True, kw_only=True)
class LibraryAbout(About):
    """Of a search library."""

    library: Indexing
    damaged: dict[str, Spans] = field(default_factory=dict)  # by the video's fingerprint
    unfinished: list[str] = field(default_factory=list)  # fingerprints of long videos of which only a part is here
    away: dict[str, str] = field(default_factory=dict)  # the fingerprints of files that are gone, by their paths
    unreadable: dict[str, str] = field(default_factory=dict)  # the cause, by the file's path
    worded: bool = False  # whether the file beside it holds timed text
    excluded: dict[str, list[str]] = field(default_factory=dict)  # patterns, by the folder that they were given for


def about_from_json(stored: Json) -> About:
    kind = LibraryAbout if "library" in stored else SplitAbout
    known = {each.name: stored[each.name] for each in fields(kind) if each.name in stored}
    if "library" in known:
        known["library"] = Indexing(
            stored["library"]["frames"], float(stored["library"]["fps"]), stored["library"].get("exact", False)
        )
    return kind(**known)
