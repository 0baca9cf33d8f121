"""The benchmarks that prvr knows: one TOML file each, beside this one."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ...common.errors import UserError

FOLDER = Path(__file__).parent
NAMES = sorted(path.stem for path in FOLDER.glob("*.toml"))
RULES = ("title", "training", "pooling", "trainable")  # what stages after prep ask of a benchmark


@dataclass(frozen=True)
class SplitSource:
    files: list[str]  # patterns of the annotation file's usual names, the best first
    urls: list[str] = field(default_factory=list)  # none if it is gated
    protocols: dict[str, list[int]] = field(default_factory=dict)  # published protocol -> [videos, queries]
    companion: str | None = None  # a second file, for what the first leaves out
    several: bool = False  # whether all files of a pattern are read


@dataclass(frozen=True)
class VideoSource:
    layout: str = "ID.mp4"
    url: str | None = None
    form: str | None = None  # where to apply, if the videos are gated
    youtube: str | None = None  # finds a YouTube id, a start and an end in a video's id
    watch_url: str = "https://www.youtube.com/watch?v={id}"


@dataclass(frozen=True)
class Benchmark:
    name: str
    title: str
    training: dict[str, Any] = field(default_factory=dict)  # by recipe: the settings that depend on the dataset
    splits: dict[str, SplitSource] = field(default_factory=dict)
    videos: VideoSource = field(default_factory=VideoSource)
    sampling: dict[str, Any] = field(default_factory=dict)  # where it differs from prep's defaults
    pooling: str | None = None  # how its protocol pools frames, if it says
    trainable: bool = True
    generated: str | None = None  # the kind of videos that prep draws for it: counts or events
    model_labelled: bool = False  # whether prep has a model fill in its events' roles
    id_prefix: str = ""  # some copies of the media have it in their names, and some do not

    def stored(self) -> dict[str, Any]:
        """What a dataset or a cache records of it. One that is not built in also needs its rules there."""
        usual = stored_benchmark({"benchmark": self.name})
        rules = {name: getattr(self, name) for name in RULES if getattr(self, name) != getattr(usual, name)}
        return {"benchmark": self.name} | ({"rules": rules} if rules else {})

    def protocol(self, split: str, videos: int, queries: int) -> str:
        """Name what a split's scores can be compared with. Only the published counts earn a published name."""
        published = self.splits[split].protocols if split in self.splits else {}
        if not published:
            return f"{self.title} {split}"
        for name, counts in published.items():
            if counts == [videos, queries]:
                return f"{self.title} {name}"
        usual_videos, usual_queries = next(iter(published.values()))
        return f"{self.title} {split}, NOT the published {usual_videos:,} videos and {usual_queries:,} queries"


def load_benchmark(name: str) -> Benchmark:
    if name not in NAMES:
        raise UserError(f"There is no dataset called '{name}'. Choose from: {', '.join(NAMES)}.")
    table = tomllib.loads((FOLDER / f"{name}.toml").read_text(encoding="utf-8"))
    splits = {split: SplitSource(**source) for split, source in table.pop("splits", {}).items()}
    return Benchmark(name, splits=splits, videos=VideoSource(**table.pop("videos", {})), **table)


def stored_benchmark(stored: Mapping[str, Any]) -> Benchmark:
    """From what `Benchmark.stored` gave."""
    name = stored["benchmark"]
    return replace(load_benchmark(name) if name in NAMES else Benchmark(name, name), **stored.get("rules", {}))
