import os
import shutil

import numpy as np
import pytest
import webdataset
from hypothesis import given
from hypothesis import strategies as st

from prvr import UserError
from prvr.dataset.loader import jittered, recycling, shuffled_batches
from prvr.prep import Dataset, stream


@given(st.integers(2, 200), st.integers(2, 60), st.booleans())
def test_every_clip_comes_once_an_epoch(clips, size, drop_last):
    batches = shuffled_batches(clips, size, seed=0, epoch=1, drop_last=drop_last)
    seen = np.concatenate(batches)
    assert len(set(seen)) == len(seen) == (clips - clips % size if drop_last and clips > size else clips)
    assert all(len(batch) == size for batch in batches[:-1]) and 2 <= len(batches[-1]) <= size + 1


def test_the_order_depends_on_seed_and_epoch_alone():
    orders = [tuple(shuffled_batches(50, 50, *key)[0]) for key in [(0, 1), (0, 1), (0, 2), (1, 1)]]
    assert orders[0] == orders[1] and len(set(orders)) == 3


def test_batches_hold_the_packed_frames_whatever_the_workers(shards):
    split = Dataset(shards).split("train")
    samples = webdataset.WebDataset(str(shards / "train-000000.tar"), shardshuffle=False).decode("rgb8")
    stock = {sample["json"]["video_id"]: sample for sample in samples}
    plan = shuffled_batches(10, 3, 0, 1)
    runs = [list(stream(split, plan, jittered(4, 0, 1), workers=workers)) for workers in (1, 3)]
    picked = set()
    for batch, twin in zip(*runs, strict=True):
        assert (batch.frames == twin.frames).all()
        for clip, frames, times in zip(batch.clips, batch.frames, batch.times):
            sample = stock[split.clips.video_id[clip]]
            for segment, (frame, time) in enumerate(zip(frames, times)):
                index = sample["json"]["times"].index(time)
                assert index // 3 == segment and (frame == sample[f"{index:03}.jpg"]).all()
                picked.add(index % 3)
    assert picked == {0, 1, 2}
    assert next(stream(split, plan)).times[0].tolist() == [0.5, 1.5, 2.5, 3.5]


def test_a_shard_that_is_cut_short_is_an_error(shards):
    copy = shutil.copytree(shards, "copy")
    os.truncate("copy/val-000000.tar", 50_000)
    with pytest.raises(UserError, match=r"val-000000\.tar is cut short"):
        list(stream(Dataset(copy).split("val"), [np.arange(5)]))


def test_memory_is_reused_only_once_no_view_of_it_is_left():
    allocate = recycling()
    row = allocate((2, 8))[1]
    row[:] = 7
    assert not allocate((2, 8)).any()
    del row
    assert (allocate((2, 8))[1] == 7).all()
