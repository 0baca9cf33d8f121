"""A split as a stock WebDataset pipeline, for training loops other than ours."""

from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import IO, Any

from webdataset.compat import WebDataset
from webdataset.gopen import gopen_schemes

from ..common.extras import need
from ..common.formats import Json
from .folder import Dataset


def web_dataset(shards: str | Path, split: str = "train", **options: Any) -> Any:
    """Each sample has `video_id`, `start`, `end`, `times`, `frames` (RGB arrays) and its video's `queries`.

    The `options` are those of `webdataset.WebDataset`, and the result takes its `.shuffle`, `.map` and `.batched`.
    """
    data = Dataset(shards).split(split)
    by_video = defaultdict(list)
    for query in data.queries.drop(columns=["video", "split"]).to_dict("records"):
        by_video[query["video_id"]].append(query | {"windows": [pair.tolist() for pair in query["windows"]]})
    urls = [f"{data.dataset.folder}/{shard}" for shard in sorted(set(data.clips["shard"]))]
    options = {"shardshuffle": False, "empty_check": False} | options
    pipeline = WebDataset(urls, **options)
    return pipeline.decode("rgb8").map(partial(_joined, by_video))


def _joined(queries: dict[Any, Any], sample: Json) -> Json:
    about = sample["json"]
    real = len(about["times"]) - about.get("padding", 0)
    return {
        **{name: about[name] for name in ("video_id", "start", "end")},
        "times": about["times"][:real],
        "frames": [sample[f"{number:03}.jpg"] for number in range(real)],
        "queries": queries[about["video_id"]],
    }


def _open_remote(url: str, mode: str = "rb", *ignored: object, **also: object) -> IO[bytes]:
    return need("fsspec", "remote").open(url, mode).open()


gopen_schemes.setdefault("s3", _open_remote)  # on import, as a DataLoader's worker is only handed the pipeline
