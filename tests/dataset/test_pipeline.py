import numpy as np
import torch

from prvr.dataset import Dataset, stream, web_dataset


def test_a_split_is_a_stock_pipeline_with_its_captions(shards):
    split = Dataset(shards).split("val")
    pipeline = web_dataset(shards, "val").shuffle(3)
    # Spawning pickles the pipeline too, and need not wait for the imports of forked.py's fork server.
    options = {"num_workers": 1, "multiprocessing_context": "spawn"}
    loader = torch.utils.data.DataLoader(pipeline, batch_size=None, collate_fn=dict, **options)
    samples = {sample["video_id"]: sample for sample in loader}
    batch = next(stream(split, [np.arange(5)]))
    assert sorted(samples) == list(split.clips.video_id)
    assert abs(np.stack(samples["v11"]["frames"]) - batch.frames[1].astype(int)).mean() < 1
    assert [(q["text"], q["windows"]) for q in samples["v11"]["queries"]] == [
        (f"wave 11 part {n}", [[n, n + 2]]) for n in range(3)
    ]


def test_padding_is_left_out(event_shards):
    assert sorted(len(sample["frames"]) for sample in web_dataset(event_shards, "val")) == [8, 8, 20, 20]
