"""The commands, one after the other, as the README shows them."""

import io
import json
import shutil
from pathlib import Path

import av
import open_clip
import pandas as pd
import pytest
import torch
from PIL import Image
from support import SHARED, command, result_of, unit, write_frames, write_jsonl
from torchvision.transforms import CenterCrop

from prvr.manifests.benchmarks import load_benchmark


def miniature_tvr():
    for split, shows in {
        "train": ["friends", "castle", "house", "met", ""],
        "val": ["grey", "friends", ""],
    }.items():
        rows = []
        for number, show in enumerate(shows):
            name = f"{show}_s0{len(shows)}e1{number}_seg02_clip_0{number}".lstrip("_")
            write_frames(Path("data/tvr/videos/frames_hq", f"{show or 'bbt'}_frames", name), 45, seed=len(rows))
            for kind in ("v", "t", "vt"):
                row = {"vid_name": name, "duration": 15.02, "ts": [number, 6.5], "desc": f"{name} {kind} "}
                rows.append(row | {"type": kind, "desc_id": len(rows)})
        write_jsonl(Path(f"data/tvr/annotations/tvr_{split}_release.jsonl"), rows)


def test_three_lines_on_a_miniature_tvr(backbone, monkeypatch, capsys):
    from prvr.train import plan

    miniature_tvr()
    monkeypatch.setattr(plan, "resolve_backbone", lambda name: backbone)
    assert command("prvr-prep tvr --out shards/") == 0
    assert command("prvr-train --shards shards/tvr") == 0
    assert command("prvr-eval grounding --cache feats.h5") == 0
    shown = capsys.readouterr().out
    assert f"plain {Path(backbone).name}" in shown and "within the video" in shown
    assert "Model: runs/tvr, " in shown and "NOT the published 2,179 videos" in shown
    run = json.loads(Path("runs/tvr/run.json").read_text())
    assert (run["settings"]["lr"], run["settings"]["epochs"], run["spec"]["frames"]) == (1e-3, 10, 32)

    shutil.rmtree("shards"), shutil.rmtree("data"), shutil.rmtree("runs")
    assert command("prvr-eval retrieval --cache feats.h5 --json") == 0
    result = json.loads(capsys.readouterr().out)
    assert result.keys() >= {"R@1", "R@5", "R@10", "R@100", "SumR", "MdR", "MnR", "model", "protocol"}
    assert (result["videos"], result["queries"], result["coverage"]) == (3, 9, "3 of 3 videos")


def test_gated_videos_get_manifests_and_directions():
    miniature_tvr()
    shutil.rmtree("data/tvr/videos")
    message = command("prvr-prep tvr")
    assert load_benchmark("tvr").videos.form in message and "data/tvr/videos" in message
    assert Path("shards/tvr/queries.parquet").exists()
    assert "not fully packed" in command("prvr-train --shards shards/tvr")


@pytest.mark.shared
@pytest.mark.weights
def test_real_charades_videos_reach_a_grounding_table(capsys):
    files = ["--annotations", SHARED / "annotations/charades_sta", "--videos", SHARED / "videos/charades"]
    assert "1,324 of 1,334 videos are not under" in command("prvr-prep charades --split val", *files)
    assert command("prvr-prep charades --split val --allow-missing", *files) == 0
    assert command("prvr-eval grounding --shards shards/charades --json") == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["coverage"], result["protocol"], result["queries"]) == (
        "10 of 1,334 videos",
        "Charades-STA test",
        38,
    )
    assert command("prvr-eval retrieval --json") == 0
    assert json.loads(capsys.readouterr().out)["R@1"] > 20  # chance is 10


def documented_frames(path, count):
    """The middle frame of each part: square-pixel, centre-cropped, and saved as a JPEG."""
    with av.open(path) as container:
        frames, aspect = list(container.decode(video=0)), container.streams.video[0].sample_aspect_ratio or 1
    for part in range(count):
        picture, file = frames[(2 * part + 1) * len(frames) // (2 * count)].to_image(), io.BytesIO()
        picture = picture.resize((round(picture.width * aspect), picture.height))
        CenterCrop(224)(picture).save(file, "JPEG", quality=95)
        yield Image.open(file)


@pytest.mark.shared
@pytest.mark.weights
@torch.no_grad()
def test_real_msrvtt_clips_score_as_in_a_plain_open_clip_script():
    table, videos = pd.read_csv(SHARED / "videos/msrvtt_480.csv").head(8), SHARED / "videos/msrvtt"
    table.to_csv("test.csv", index=False)
    assert command("prvr-prep msrvtt --annotations test.csv --videos", videos) == 0
    assert command("prvr-eval ranking --shards shards/msrvtt --precision fp32 --out run.csv") == 0
    scores = pd.read_csv("run.csv").pivot(index="query", columns="video_id", values="score")

    model, _, preprocess = open_clip.create_model_and_transforms("ViT-B-32-quickgelu", "openai")
    queries = unit(model.encode_text(open_clip.tokenize(table["sentence"].tolist())))
    for name in table["video_id"]:
        frames = torch.stack([preprocess(frame) for frame in documented_frames(videos / f"{name}.mp4", 12)])
        expected = queries @ unit(unit(model.encode_image(frames)).mean(0))
        assert scores.loc[table["sentence"], name].to_numpy() == pytest.approx(expected, abs=0.015), name


@pytest.mark.slow
@pytest.mark.weights
@pytest.mark.timeout(1800)
def test_the_demo_gains_what_the_readme_says(capsys):
    assert command("prvr-prep demo") == command("prvr-train --shards shards/demo") == 0
    trained = result_of("prvr-eval retrieval", capsys)["R@1"]
    plain = result_of("prvr-eval retrieval --shards shards/demo --cache plain.h5", capsys)["R@1"]
    assert plain < 40 and trained > 72
