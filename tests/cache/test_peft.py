import json
from pathlib import Path

import numpy as np
import open_clip
import pytest
import torch
from peft import PeftModel
from PIL import Image
from support import command, moving_picture, start_beaten

from prvr.model import load_adapter, pick_runtime
from prvr.train import train

FRAMES = np.array([[moving_picture(t, 0, (224, 224)) for t in range(4)]])
LORA_ALONE = {"groups": [], "frame_embedding": False, "global_attention": False, "epochs": 2, "lr": 0.02}


@pytest.mark.parametrize("layers", [["qkv"], ["out", "up", "down"], ["q", "v", "down"]])
@torch.no_grad()
def test_our_lora_equals_pefts_own_forward_and_merge(shards, backbone, layers):
    with torch.enable_grad(), start_beaten():
        run = train(shards, "run", backbone=backbone, lora_layers=layers, **LORA_ALONE)
    assert command("prvr-cache export --run run --format peft") == 0
    stock, _, transform = open_clip.create_model_and_transforms(backbone)
    pictures, tokens = torch.stack([transform(Image.fromarray(x)) for x in FRAMES[0]]), open_clip.tokenize("a b")
    ours = load_adapter(run).build().place(pick_runtime("cpu", "fp32"))
    expected = ours.encode_frames(FRAMES)[0], ours.encode_text(ours.tokenize(["a b"])[0])
    assert not torch.allclose(stock.encode_image(pictures), expected[0], atol=0.01)
    model = PeftModel.from_pretrained(stock, "exports/run-peft")
    for make in (lambda: model, model.merge_and_unload):
        theirs = make().encode_image(pictures), model.encode_text(tokens, normalize=True)
        torch.testing.assert_close(theirs, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.filterwarnings("error::UserWarning")
def test_what_peft_cannot_hold_is_named(run, backbone, capsys):
    assert command("prvr-cache export --format peft --run", run) == 0
    assert "frame_embedding, global_attention, grouped" in capsys.readouterr().err
    config = json.loads(Path("exports/tiny-peft/adapter_config.json").read_text())
    assert config["base_model_name_or_path"] == backbone
