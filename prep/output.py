"""A dataset folder while prep works on it: what it held before, and what may be kept of that."""

from dataclasses import asdict
from pathlib import Path

import pandas as pd

from ..common.errors import UserError, listing
from ..common.files import claim_folder
from ..common.formats import Json, differences
from ..manifests.benchmarks import Benchmark
from ..manifests.manifest import Manifest
from .dataset import CLIPS, INFO, read_info, write_dataset, write_info
from .sampler import Cut, Sampling
from .shards import ShardStore, Video, split_of


class Output:
    def __init__(self, folder: Path, benchmark: Benchmark) -> None:
        claim_folder(folder, INFO)
        self.folder, self.benchmark = folder, benchmark
        info = read_info(folder)
        self.store = ShardStore(folder)
        self.packed = set(self.store.sources())
        self.before = info if self.packed else None
        self.unfinished = False
        self.notes: Json = {}  # more for dataset.json

    @property
    def frame_rate(self) -> float | None:
        return self.before["sampling"]["frame_rate"] if self.before else None

    def keep_what_fits(self, wanted: dict[Video, Cut], sampling: Sampling, overwrite: bool) -> None:
        """Narrow `packed` to the videos that can stay. Dropping any takes --overwrite, as their media may be gone."""
        if self.before is None:
            return
        stored = asdict(Sampling(**self.before["sampling"])) | {"benchmark": self.before["benchmark"]}
        stored["frame_rate"] = stored["frame_rate"] or sampling.frame_rate  # it had no folders of frames
        changed = differences(stored, asdict(sampling) | {"benchmark": self.benchmark.name})
        dropped = [f"the {split} video {name} is no longer wanted" for split, name in sorted(self.packed - set(wanted))]
        if (changed or dropped) and not overwrite:
            raise UserError(
                f"{self.folder} was packed otherwise:\n{listing(changed + dropped)}\n"
                "Pass --overwrite to replace it, or --name to pack beside it."
            )
        sources = {} if changed else self.store.sources()
        self.packed = {video for video, cut in wanted.items() if sources.get(video, "").endswith(cut.fingerprint)}

    def mark_unfinished(self) -> None:
        """Keep readers away while the shards and the tables disagree."""
        if not self.unfinished and (info := read_info(self.folder)):
            write_info(self.folder, info | {"packed": False})
        self.unfinished = True

    def start_afresh(self, manifest: Manifest, sampling: Sampling) -> None:
        self.mark_unfinished()
        self.store.clear()
        self.save(manifest, sampling, {}, packed=False)

    def clips(self) -> pd.DataFrame:
        shards = sorted(self.store.shards.items())
        rows = [vars(each) | {"split": split_of(name), "shard": name} for name, entries in shards for each in entries]
        return pd.DataFrame(rows, columns=CLIPS.names)

    def durations(self) -> dict[str, float]:
        return {entry.video_id: entry.duration for entries in self.store.shards.values() for entry in entries}

    def save(self, manifest: Manifest, sampling: Sampling, missing: dict[Video, str], packed: bool) -> bool:
        """Write the tables, without the missing videos, and say whether anything changed."""
        splits = {split: self._describe(manifest, split, missing) for split in manifest.splits}
        info = {
            "name": self.folder.name,
            "benchmark": self.benchmark.name,
            "protocol": splits.get("val", splits[manifest.splits[0]])["protocol"],
            "sampling": asdict(sampling),
            "packed": packed,
            "splits": splits,
            **self.notes,
        }
        tables = {
            name: table.loc[[video not in missing for video in zip(table["split"], table["video_id"])]]
            for name, table in manifest.tables().items()
        }
        return write_dataset(self.folder, info, tables | ({"clips": self.clips()} if packed else {}))

    def _describe(self, manifest: Manifest, split: str, missing: dict[Video, str]) -> Json:
        videos = int((manifest.videos["split"] == split).sum())
        queries = manifest.queries.loc[manifest.queries["split"] == split, "video_id"]
        absent = {video_id: cause for (of, video_id), cause in sorted(missing.items()) if of == split}
        return {
            "protocol": self.benchmark.protocol(split, videos, len(queries)),
            "videos": videos - len(absent),
            "queries": int((~queries.isin(list(absent))).sum()),
            "expected_videos": videos,
            "expected_queries": len(queries),
            "missing": absent,
        }
