"""A dataset folder while prep works on it: what it held before, and what may be kept of that."""

from dataclasses import asdict
from pathlib import Path

import pandas as pd

from ..common.console import say
from ..common.errors import Damaged, UserError, listing
from ..common.files import claim_folder
from ..common.formats import Json, differences
from ..dataset.folder import CLIPS, FORMAT, INFO, read_info, sampling_in, write_dataset, write_info
from ..dataset.samples import Entry
from ..dataset.sampling import Sampling
from ..manifests.benchmarks import Benchmark
from ..manifests.manifest import Manifest
from ..video.fingerprints import glance_in
from ..video.sampler import ClipPlan
from ..video.timeline import Spans
from .identity import Identities
from .shards import SCRATCH, ShardStore, Video, split_of


class Output:
    def __init__(self, folder: Path, benchmark: Benchmark) -> None:
        claim_folder(folder, INFO, FORMAT, proof=SCRATCH)
        self.folder, self.benchmark, self.store = folder, benchmark, ShardStore(folder)
        try:
            info = read_info(folder)
        except Damaged:
            say(f"{folder / INFO} is damaged. Making it again from the shards.")
            (folder / INFO).unlink()
            info = None
        self.identities = Identities(self.store.scratch / "videos.json")
        self.packed = set(self.store.places())
        self.splits = {split for split, _ in self.packed}
        self.before = info if self.packed else None
        self.drawn: dict[str, str] = (info or {}).get("drawn", {})  # of videos that were ever packed
        self.unfinished = False
        self.notes: Json = {}  # more for dataset.json
        self.lines: pd.DataFrame | None = None  # new timed text; without any, what the folder has stays

    @property
    def frame_rate(self) -> float | None:
        return sampling_in(self.before, self.folder).frame_rate if self.before else None

    def contents(self) -> dict[Video, str]:
        """The fingerprint of each packed video."""
        contents = {video: entries[0].content for video, (_, entries) in self.store.places().items()}
        confirmed = {video: self.identities.confirmed.get("/".join(video), "") for video in contents}
        return {
            video: confirmed[video] if glance_in(confirmed[video]) == each else each for video, each in contents.items()
        }

    def damaged(self) -> dict[Video, Spans]:
        return {video: entries[0].damaged for video, (_, entries) in self.store.places().items() if entries[0].damaged}

    def earlier_splits(self) -> dict[str, str]:
        """By video id, and by fingerprint. Train wins."""
        packed = sorted(self.contents().items(), key=lambda item: item[0][0] == "train")
        return self.drawn | {key: split for (split, video_id), content in packed for key in (video_id, content)}

    def keep_what_fits(self, wanted: dict[Video, ClipPlan], sampling: Sampling, overwrite: bool) -> list[str]:
        """Narrow `packed` to the videos that can stay, and say what goes.

        That takes --overwrite, as their media may be gone.
        """
        places = self.store.places()
        if self.before:
            stored = asdict(sampling_in(self.before, self.folder)) | {"benchmark": self.before["benchmark"]}
            stored["frame_rate"] = stored["frame_rate"] or sampling.frame_rate  # it had no folders of frames
            changed = differences(stored, asdict(sampling) | {"benchmark": self.benchmark.name})
        else:
            fits = all(_has_shape(places[video][1], wanted[video]) for video in places.keys() & wanted.keys())
            changed = [] if fits else ["its videos have other --frames, --jitter, --fps or --window"]
        dropped = [f"the {split} video {name} is no longer wanted" for split, name in sorted(self.packed - set(wanted))]
        if (changed or dropped) and not overwrite:
            raise UserError(
                f"{self.folder} was packed otherwise:\n{listing(changed + dropped)}\n"
                "Pass --overwrite to replace it, or --name to pack beside it."
            )
        kept = set() if changed else places.keys() & wanted.keys()
        self.packed = {video for video in kept if places[video][1][0].source.endswith(wanted[video].fingerprint)}
        return changed + dropped

    def mark_unfinished(self) -> None:
        """Keep readers away while the shards and the tables disagree."""
        if not self.unfinished and (info := read_info(self.folder)):
            write_info(self.folder, info | {"packed": False})
        self.unfinished = True

    def start_afresh(self, manifest: Manifest, sampling: Sampling) -> None:
        self._note_draw(manifest)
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
        self._note_draw(manifest)
        splits = {split: self._describe(manifest, split, missing) for split in manifest.splits}
        info = {
            "name": self.folder.name,
            **self.benchmark.stored(),
            "protocol": splits.get("val", splits[manifest.splits[0]])["protocol"],
            "sampling": asdict(sampling),
            "packed": packed,
            "splits": splits,
            **self.notes,
            **({"drawn": dict(sorted(self.drawn.items()))} if self.drawn else {}),
        }
        tables = {
            name: table.loc[[video not in missing for video in zip(table["split"], table["video_id"])]]
            for name, table in manifest.tables().items()
        }
        if self.lines is not None:
            tables["lines"] = self.lines
        info |= {"lines": True} if "lines" in tables or (self.folder / "lines.parquet").exists() else {}
        if packed:
            contents, videos = self.contents(), tables["videos"]
            tables["videos"] = videos.assign(content=[contents[v] for v in zip(videos["split"], videos["video_id"])])
            tables["clips"] = self.clips()
        return write_dataset(self.folder, info, tables)

    def _note_draw(self, manifest: Manifest) -> None:
        """So that a video which is taken out, or is missing for a while, comes back to its split."""
        if manifest.drawn:
            self.drawn |= {video_id: split for split, video_id in self.store.places()}

    def _describe(self, manifest: Manifest, split: str, missing: dict[Video, str]) -> Json:
        videos = int((manifest.videos["split"] == split).sum())
        queries = manifest.queries.loc[manifest.queries["split"] == split, "video_id"]
        absent = {video_id: cause for (of, video_id), cause in sorted(missing.items()) if of == split}
        protocol = [self.benchmark.protocol(split, videos, len(queries)), manifest.remarks.get(split)]
        damaged = {video_id: spans for (of, video_id), spans in sorted(self.damaged().items()) if of == split}
        return {
            "protocol": ", ".join(filter(None, protocol)),
            "videos": videos - len(absent),
            "queries": int((~queries.isin(list(absent))).sum()),
            "expected_videos": videos,
            "expected_queries": len(queries),
            "missing": absent,
            **({"damaged": damaged} if damaged else {}),
        }


def _has_shape(entries: list[Entry], plan: ClipPlan) -> bool:
    clips = plan.clips(entries[-1].end - entries[0].start)
    return entries[0].frames == plan.count and (len(entries) == clips or bool(entries[0].damaged))
