"""Our fast towers for the models that they compute exactly, and open_clip's own for all others."""

import re
from dataclasses import fields
from typing import Any

from open_clip.model import CLIPTextCfg, CLIPVisionCfg

from ...common.errors import UserError
from ...common.formats import Json
from .fast import CLIPImageTower, CLIPTextTower
from .siglip import SigLIPImageTower, SigLIPTextTower
from .stock import StockImageTower, StockTextTower
from .towers import ImageTower, TextTower

# What may differ from open_clip's defaults in a model that our blocks still compute exactly.
SIZES = {"layers", "width", "heads", "head_width", "mlp_ratio", "patch_size", "image_size", "context_length"}
HARMLESS = {"patch_dropout", "output_tokens", "embed_dim", "quick_gelu", "init_logit_scale"}
SIGLIP = {
    "custom_text": True,
    "timm_pool": "map",
    "timm_proj": "none",
    "no_causal_mask": True,
    "proj_bias": True,
    "pool_type": "last",
}
SIGLIP_HARMLESS = {
    "init_logit_bias",
    "timm_model_name",
    "timm_model_kwargs",
    "vocab_size",
    "hf_tokenizer_name",
    "tokenizer_kwargs",
    "norm_kwargs",
    "act_kwargs",
}


def choose_towers(clip: Any, config: Json) -> tuple[ImageTower, TextTower]:
    """They use up the open_clip model."""
    if is_siglip(config):
        return SigLIPImageTower(clip.visual), SigLIPTextTower(clip.text)
    if has_fast_towers(config):
        return CLIPImageTower(clip.visual), CLIPTextTower(clip)
    if "multimodal_cfg" in config and config["vision_cfg"].get("timm_model_name"):
        raise UserError("prvr cannot run a CoCa or MaMMUT model whose image tower is timm's. Choose another backbone.")
    return StockImageTower(clip, config["embed_dim"]), StockTextTower(clip)


def has_fast_towers(config: Json) -> bool:
    is_resnet = not isinstance(config["vision_cfg"].get("layers", 0), int)
    return is_siglip(config) or not (is_resnet or _unusual(config))


def is_siglip(config: Json) -> bool:
    unusual = {key: value for key, value in _unusual(config).items() if key not in SIGLIP_HARMLESS}
    return unusual == SIGLIP and bool(re.fullmatch(r"vit_\w+_siglip_\d+", config["vision_cfg"]["timm_model_name"]))


def _unusual(config: Json) -> Json:
    found = {
        key: value
        for key, value in config.items()
        if key not in ("vision_cfg", "text_cfg") and value not in (None, False)
    }
    for tower, kind in (("vision_cfg", CLIPVisionCfg), ("text_cfg", CLIPTextCfg)):
        defaults = {field.name: field.default for field in fields(kind)}
        found |= {key: value for key, value in config.get(tower, {}).items() if value != defaults.get(key)}
    return {key: value for key, value in found.items() if key not in SIZES | HARMLESS}
