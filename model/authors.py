"""Read a checkpoint of ITA's authors, or a bare file of tensors with their names, as an adapter."""

import re
from dataclasses import asdict
from itertools import dropwhile
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from ..common.backbone_folders import files_fingerprint
from ..common.backbones import resolve_backbone
from ..common.errors import UserError
from ..common.files import read_text
from ..common.settings import checked
from ..manifests.readers import parse_json
from .adapter import Adapter
from .spec import DEFAULT_BACKBONE, ModelSpec
from .tensors import Tensors

RENAMES = {
    r"clip\.visual\.transformer\.resblocks\.(\d+)\.attn\.(lora_[AB])": r"image.blocks.\1.qkv.\2.weight",
    r"clip\.transformer\.resblocks\.(\d+)\.attn\.(lora_[AB])": r"text.blocks.\1.qkv.\2.weight",
    r"clip\.visual\.transformer\.resblocks\.(\d+)\.relative_temporal_bias": r"image.blocks.\1.grouped.relative_bias",
    r"clip\.visual\.frame_embedding": "image.frame_embedding",
    r"top1_frame_attention\.(.+)": r"global_attention.\1",
}
HPARAMS = "hparams_train.json"
SETTINGS = (
    {"lora_alpha": "lora_alpha", "max_words": "max_tokens", "top1_frame_attention_heads": "global_attention_heads"},
    {"nce_frame_topk": "top_k", "nce_frame_topk_temperature": "temperature"},
)


def rename_tensors(theirs: Tensors) -> Tensors:
    """Keep the trained tensors, under our names."""
    ours = {}
    for name, tensor in theirs.items():
        for pattern, replacement in RENAMES.items():
            if found := re.fullmatch(pattern, name.removeprefix("module.")):
                ours[found.expand(replacement)] = tensor.squeeze(1) if tensor.ndim == 3 else tensor
    return ours


def load_authors_adapter(path: Path, backbone: str | None) -> Adapter:
    """The tensors give the frame count, rank and groups. The rest is as in the file beside it, or else the paper."""
    tensors = rename_tensors(_read_tensors(path))
    if "image.blocks.0.qkv.lora_A.weight" not in tensors:
        raise UserError(f"{path} is neither a prvr adapter nor a checkpoint of ITA's authors. Check --run.")
    blocks = sum(name.startswith("image.") and "lora_A" in name for name in tensors)
    sizes = [len(tensors.get(f"image.blocks.{n}.grouped.relative_bias", ())) // 2 + 1 for n in range(blocks)]
    frame_embedding = tensors.get("image.frame_embedding")
    spec = ModelSpec(
        resolve_backbone(backbone or DEFAULT_BACKBONE),
        frames=None if frame_embedding is None else len(frame_embedding),
        lora_rank=len(tensors["image.blocks.0.qkv.lora_A.weight"]),
        frame_embedding=frame_embedding is not None,
        groups=tuple(dropwhile(lambda size: size == 1, sizes)),
        global_attention="global_attention.in_proj_weight" in tensors,
    )
    return Adapter(_with_their_settings(spec, path.with_name(HPARAMS)), tensors, files=files_fingerprint(spec.backbone))


def _with_their_settings(spec: ModelSpec, path: Path) -> ModelSpec:
    if not path.exists():
        return spec
    if not isinstance(theirs := parse_json(path, read_text(path)), dict):
        raise UserError(f"{path} is not the authors' file of settings. Move it away, or put theirs in its place.")
    if theirs.get("lora_rank", spec.lora_rank) != spec.lora_rank:
        raise UserError(f"{path} has another lora_rank than the checkpoint beside it. Put that run's own file there.")
    model, scoring = ({ours: theirs[name] for name, ours in names.items() if name in theirs} for names in SETTINGS)
    return checked(ModelSpec, asdict(spec) | model | {"scoring": scoring}, path)


class Inert:
    """Stands in for whatever else a checkpoint has pickled, such as its options, so that none of it runs."""

    def __init__(self, *arguments: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        pass


def _read_tensors(path: Path) -> Tensors:
    try:
        if path.suffix == ".safetensors":
            content: Any = safetensors.torch.load_file(path)
        else:
            foreign = torch.serialization.get_unsafe_globals_in_checkpoint(path)
            with torch.serialization.safe_globals([(Inert, name) for name in foreign]):
                content = torch.load(path, map_location="cpu", weights_only=True)
        content = content.get("state_dict", content.get("model", content))
        return {name: x.detach().float().numpy() for name, x in content.items() if isinstance(x, torch.Tensor)}
    except Exception:
        raise UserError(f"{path} is damaged, or cannot be read without running code in it. Check --run.") from None
