import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from prvr import UserError
from prvr.dataset import Dataset, stream
from prvr.prep import prepare
from prvr.prep.demo import write_video
from prvr.prep.reels import make_reels

COLOURS = {
    "red": (255, 0, 0),
    "green": (0, 255, 0),
    "blue": (0, 0, 255),
    "white": (255, 255, 255),
    "grey": (99, 99, 99),
}


@pytest.fixture
def clips():
    Path("clips").mkdir()
    for seconds, (name, colour) in enumerate(COLOURS.items(), 2):
        write_video(Path(f"clips/{name}.mp4"), [Image.new("RGB", (64 + 8 * seconds, 96), colour)] * (6 * seconds))
    rows = (f"{name},{text},val\n" for name in COLOURS for text in (name, name.upper()))
    Path("captions.csv").write_text("video,text,split\n" + "".join(rows))
    return Path("captions.csv"), Path("clips"), Path("reels")


def test_each_caption_has_its_clip_as_its_moment(clips):
    make_reels(*clips)
    queries = [json.loads(line) for line in Path("reels/val.jsonl").read_text().splitlines()]
    assert [(each["start"], each["end"]) for each in queries[::2]] == [(0, 2), (2, 5), (5, 9), (0, 5), (5, 11)]
    split = Dataset(prepare("custom", annotations="reels", videos="reels/videos")).split("val")
    (batch,) = stream(split, [np.arange(2)])
    for query in queries:
        reel = int(query["video"][-1])
        during = (query["start"] < batch.times[reel]) & (batch.times[reel] < query["end"] - 0.01)
        assert abs(batch.frames[reel, during, 112, 112].astype(int) - COLOURS[query["text"].lower()]).max() < 12
    with pytest.raises(UserError, match="reels exists"):
        make_reels(*clips)


def test_a_missing_or_broken_clip_is_named(clips):
    Path("clips/red.mp4").unlink()
    with pytest.raises(UserError, match=r"lacks these clips(?s:.*)red"):
        make_reels(*clips)
    Path("clips/red.mp4").write_text("no film")
    with pytest.raises(UserError, match=r"red\.mp4 cannot be used"):
        make_reels(*clips)
