import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from support import SHARED, command, lacking, result_of, write_jsonl, write_video

from prvr.cache import build_cache
from prvr.eval import predictions
from prvr.model.captioner import END, UNKNOWN, Captioner
from prvr.prep import prepare

COLOURS = {"red": (220, 30, 30), "green": (30, 180, 60), "blue": (40, 60, 220), "yellow": (230, 220, 40)}
COLOURS |= {"white": (240, 240, 240), "black": (15, 15, 15)}


def activitynet(videos, *files):
    for name in files:
        whole = json.loads((SHARED / "annotations/activitynet" / name).read_text())
        Path("annotations").mkdir(exist_ok=True)
        Path("annotations", name).write_text(json.dumps({video: whole[video] for video in videos}))
    return prepare("activitynet", annotations="annotations", splits="val", manifest_only=True)


@pytest.mark.shared
def test_activitynets_evaluator_is_reproduced(capsys):
    if not shutil.which("java"):
        lacking("java is not installed")
    file = SHARED / "predictions/activitynet_captions_200.json"
    official, videos = (
        json.loads(file.with_suffix(".metrics.json").read_text()),
        json.loads(file.read_text())["results"],
    )
    result = result_of(f"prvr-eval predictions {file} --shards {activitynet(videos, 'val_1.json')}", capsys)
    for name, figures in official.items():
        ours, tolerance = (
            [*result["by_iou"][name].values(), result[name]],
            0.0005 if name in ("Recall", "Precision") else 0.05,
        )
        assert ours == pytest.approx([*figures["at_tiou_0.3_0.5_0.7_0.9"], figures["mean"]], abs=tolerance), name
    both = predictions(file, activitynet(videos, "val_2.json"), meteor=False)  # the file is val_2 itself
    assert (both["references"], result["references"]) == (2, 1) and min(both["Recall"], both["Precision"]) > 99.5


def write_scenes(train, val):
    """Two to six scenes a video, each a band of one colour that drifts over another."""
    random, rows = np.random.default_rng(0), []
    for video in range(train + val):
        pictures, before = [], None
        for _ in range(random.integers(2, 7)):
            while (colours := random.choice(list(COLOURS), 2, replace=False).tolist()) == before:
                pass
            start, before = len(pictures), colours
            for step in range(random.integers(4, 13)):
                pictures.append(np.full((32, 32, 3), COLOURS[colours[1]], np.uint8))
                pictures[-1][8 + step % 3 : 20 + step % 3] = COLOURS[colours[0]]
            row = {"video": f"v{video}", "text": f"A {colours[0]} band drifts over {colours[1]} ground."}
            rows.append(row | {"ts": [start, len(pictures)], "split": "train" if video < train else "val"})
        write_video(Path(f"videos/v{video}.mp4"), rate=1, pictures=pictures)
    return prepare("custom", videos="videos", annotations=write_jsonl(Path("a.jsonl"), rows), jitter=1)


@pytest.mark.slow
def test_the_head_finds_and_describes_scenes_that_it_has_not_seen(backbone, capsys):
    shards = write_scenes(train=160, val=40)
    for split in ("train", "val"):
        build_cache(f"{split}.h5", shards=shards, backbone=backbone, split=split)
    assert command("prvr-train --recipe captions --cache train.h5 --val-cache val.h5 --epochs 35") == 0
    result = result_of("prvr-eval captions --cache val.h5 --no-meteor", capsys)
    assert predictions("captions.json", shards, meteor=False)["by_iou"] == result["by_iou"]

    submission = json.loads(Path("captions.json").read_text())
    events = [event for each in submission["results"].values() for event in each]
    for event, sentence in zip(events, np.random.default_rng(0).permutation([each["sentence"] for each in events])):
        event["sentence"] = sentence
    Path("shuffled.json").write_text(json.dumps(submission))
    shuffled = predictions("shuffled.json", shards, meteor=False)["CIDEr"]
    assert min(result["by_iou"][name]["0.5"] for name in ("Recall", "Precision")) > 80
    assert result["CIDEr"] > 3 * shuffled and len({len(each) for each in submission["results"].values()}) > 3


@pytest.mark.parametrize("depth", [1, 3])
@torch.no_grad()
def test_a_caption_is_what_the_whole_decoder_would_say_next_at_each_word(depth):
    torch.manual_seed(0)
    model, subjects = Captioner(list("abcdef"), 7, 32, depth, 0.1).eval(), 3 * torch.randn(40, 2, 32)
    for parameter in model.parameters():
        parameter += 0.1 * torch.randn_like(parameter)
    model.to_word[1].bias[END] += 0.5
    captions = [[model.word_ids[word] for word in text.split()] for text in model.caption(subjects)]
    assert len(set(map(len, captions))) > 2 and model.caption(subjects[:0]) == []
    for subject, words in zip(subjects, captions):
        logits = model.to_word(model._decoded(subject[None], torch.tensor([words], dtype=torch.long)))[0]
        logits[:, UNKNOWN] = -torch.inf
        assert logits.argmax(1).tolist()[:7] == [*words, END][:7]


def test_what_a_head_cannot_do_is_refused(shards, backbone, run):
    for split in ("train", "val"):
        build_cache(f"{split}.h5", shards=shards, backbone=backbone, split=split)
    assert "no trained head" in command("prvr-eval captions --cache val.h5")
    assert command("prvr-train --recipe captions --cache train.h5 --val-cache val.h5 --epochs 1 --set width=16") == 0
    assert "Build the cache with the head's model" in command("prvr-eval captions --run", run)
    assert command("prvr-eval captions --cache val.h5 --no-meteor") == 0
    submission = json.loads(Path("captions.json").read_text())
    del submission["results"]["v10"]
    Path("captions.json").write_text(json.dumps(submission))
    assert "missing:\n  v10" in command("prvr-eval predictions captions.json --shards", shards)
