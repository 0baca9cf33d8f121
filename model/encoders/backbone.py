"""Load an open_clip model."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import open_clip
import torch
from open_clip.pretrained import download_pretrained_from_hf
from safetensors.torch import load_file

from ...common.backbone_folders import folder_of, weight_files
from ...common.backbones import HUB, backbone_config, loading, open_clip_name, resolve_backbone
from ...common.formats import digest
from .choice import has_fast_towers


def load_backbone(name: str) -> Any:
    """In fp32. For our own towers it takes the tensors as they lie in the mapped file: no random fills, and no copy."""
    fast = has_fast_towers(backbone_config(name := resolve_backbone(name)))
    model, tag = open_clip_name(name)
    with loading(name):
        if fast and (file := _weights_file(name)).suffix == ".safetensors":
            with torch.device("meta"):
                clip = open_clip.create_model(model, tag, device="meta", load_weights=False)
            if _shapes(tensors := load_file(file)) == _shapes(clip.state_dict()):
                # The words get a mapping of their own. Search leaves them there, and lets go of the rest of the file.
                tensors |= {key: tensor for key, tensor in load_file(file).items() if "token_embedding" in key}
                clip.load_state_dict({key: tensor.float() for key, tensor in tensors.items()}, assign=True)
                return clip.eval()
        return open_clip.create_model(model, tag, require_pretrained=True).eval()  # which converts other layouts


def weights_fingerprint(clip: torch.nn.Module) -> str:
    """Tells apart two sets of weights that go by one name, from a little of each tensor."""
    tensors = sorted(clip.state_dict().items())
    return digest(*(tensor.flatten()[:64].half().numpy().tobytes() for _, tensor in tensors))


def _weights_file(name: str) -> Path:
    model, tag = open_clip_name(name)
    if folder := folder_of(name):
        return weight_files(folder)[0]
    if tag is None:
        return Path(download_pretrained_from_hf(name.removeprefix(HUB)))
    return Path(open_clip.download_pretrained(open_clip.get_pretrained_cfg(model, tag)))


def _shapes(tensors: Mapping[str, torch.Tensor]) -> dict[str, torch.Size]:
    return {name: tensor.shape for name, tensor in tensors.items()}
