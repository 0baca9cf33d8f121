"""The benchmarks that prvr knows: one TOML file each, beside this one."""

import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...common.errors import UserError

FOLDER = Path(__file__).parent
NAMES = sorted(path.stem for path in FOLDER.glob("*.toml"))


@dataclass(frozen=True)
class SplitSource:
    files: list[str]  # the annotation file's usual names, the best first
    urls: list[str]
    protocols: dict[str, list[int]]  # published protocol -> [videos, queries]
    durations: str | None = None  # a CSV of video lengths, where the annotations give none


@dataclass(frozen=True)
class VideoSource:
    layout: str = "ID.mp4"
    url: str | None = None
    form: str | None = None  # where to apply, if the videos are gated


@dataclass(frozen=True)
class Benchmark:
    name: str
    title: str
    training: dict[str, Any]  # the paper's settings, where they depend on the dataset
    splits: dict[str, SplitSource] = field(default_factory=dict)
    videos: VideoSource = field(default_factory=VideoSource)
    sampling: dict[str, Any] = field(default_factory=dict)  # where it differs from prep's defaults
    id_prefix: str = ""  # some copies of the media have it in their names, and some do not

    def protocol(self, split: str, videos: int, queries: int) -> str:
        """Name what a split's scores can be compared with. Only the published counts earn a published name."""
        if split not in self.splits:
            return f"{self.title} {split}"
        published = self.splits[split].protocols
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
