"""Name, check and load an open_clip model."""

import logging
import textwrap
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Any

import open_clip
import torch
from open_clip.model import CLIP, CLIPTextCfg, CLIPVisionCfg
from open_clip.pretrained import download_pretrained_from_hf
from safetensors.torch import load_file

from ...common.errors import UserError
from ...common.formats import Json, digest
from ..folders import LOCAL, folder_of, weight_files

HUB = "hf-hub:"
FORMS = f"MODEL (ViT-B-32, ViT-B-16, ViT-L-14), MODEL:TAG, {HUB}ORG/REPO or {LOCAL}FOLDER"

# What may differ from open_clip's defaults in a model that our blocks still compute exactly.
SIZES = {"layers", "width", "heads", "head_width", "mlp_ratio", "patch_size", "image_size", "context_length"}
HARMLESS = {"patch_dropout", "output_tokens", "embed_dim", "quick_gelu", "init_logit_scale"}


def resolve_backbone(name: str) -> str:
    """The one spelling of a backbone, such as ViT-B-32-quickgelu:openai for ViT-B/32."""
    if folder := folder_of(name):
        return f"{LOCAL}{folder}"
    if name.startswith(HUB):
        return name
    model, _, tag = name.partition(":")
    model, tag = model.replace("/", "-"), tag or "openai"
    _refuse_unless_standard(name, open_clip.get_model_config(model))
    weights = open_clip.get_pretrained_cfg(model, tag)
    if not weights:
        tags = ", ".join(open_clip.list_pretrained_tags_by_model(model)) or "none"
        raise UserError(f"open_clip has no weights '{tag}' for {model}. Write {model}:TAG; its tags are: {tags}.")
    # Weights trained with QuickGELU also load into the plain model, and quietly score lower there.
    if weights.get("quick_gelu") and not model.endswith("-quickgelu"):
        model += "-quickgelu"
    return f"{model}:{tag}"


def open_clip_name(resolved: str) -> tuple[str, str | None]:
    """The model and the tag, as open_clip takes them."""
    model, _, tag = resolved.partition(":")
    return (resolved, None) if resolved.startswith((LOCAL, HUB)) else (model, tag)


def backbone_config(name: str) -> Json:
    with _loading(name := resolve_backbone(name)):
        config = open_clip.get_model_config(open_clip_name(name)[0])
    _refuse_unless_standard(name, config)
    return config or {}


def load_backbone(name: str) -> Any:
    """In fp32. Where it can, it takes the tensors as they lie in the mapped file: no random fills, and no copy."""
    backbone_config(name := resolve_backbone(name))
    model, tag = open_clip_name(name)
    with _loading(name):
        if (file := _weights_file(name)).suffix == ".safetensors":
            with torch.device("meta"):
                clip = open_clip.create_model(model, tag, device="meta", load_weights=False)
            if _shapes(tensors := load_file(file)) == _shapes(clip.state_dict()):
                clip.load_state_dict({key: tensor.float() for key, tensor in tensors.items()}, assign=True)
                return clip.eval()
        return open_clip.create_model(model, tag, require_pretrained=True).eval()  # which converts other layouts


def _weights_file(name: str) -> Path:
    model, tag = open_clip_name(name)
    if folder := folder_of(name):
        return weight_files(folder)[0]
    if tag is None:
        return Path(download_pretrained_from_hf(name.removeprefix(HUB)))
    return Path(open_clip.download_pretrained(open_clip.get_pretrained_cfg(model, tag)))


def _shapes(tensors: Mapping[str, torch.Tensor]) -> dict[str, torch.Size]:
    return {name: tensor.shape for name, tensor in tensors.items()}


@contextmanager
def _loading(name: str) -> Iterator[None]:
    if (folder := folder_of(name)) and not weight_files(folder):
        raise UserError(f"There are no weights in {folder}. If it has moved, pass --backbone {LOCAL}FOLDER.")
    logging.getLogger("open_clip").setLevel(logging.CRITICAL)  # it logs the error that it then raises
    try:
        yield
    except Exception as error:
        raise UserError(
            f"Could not load the backbone {name}: {textwrap.shorten(str(error), 200)} Check the name and the network. "
            "For a machine that is offline, run prvr-cache fetch on one that shares its $HF_HOME."
        ) from None


def weights_fingerprint(clip: CLIP) -> str:
    """Tells apart two sets of weights that go by one name, from a little of each tensor."""
    tensors = sorted(clip.state_dict().items())
    return digest(*(tensor.flatten()[:64].half().numpy().tobytes() for _, tensor in tensors))


def _refuse_unless_standard(name: str, config: dict[str, Any] | None) -> None:
    if config is None:
        raise UserError(f"open_clip has no model '{name}'. --backbone takes {FORMS}.")
    unusual = {key for key in config.keys() - {"vision_cfg", "text_cfg"} if config[key] not in (None, False)}
    for tower, kind in (("vision_cfg", CLIPVisionCfg), ("text_cfg", CLIPTextCfg)):
        defaults = {field.name: field.default for field in fields(kind)}
        unusual |= {key for key, value in config.get(tower, {}).items() if value != defaults.get(key)}
    if not isinstance(config.get("vision_cfg", {}).get("layers", 0), int):
        unusual.add("a ResNet")
    if unusual := unusual - SIZES - HARMLESS:
        raise UserError(
            f"The backbone {name} is not a standard CLIP ViT: it has {', '.join(sorted(unusual))}. "
            "Use one such as ViT-B-32, ViT-B-16 or ViT-L-14."
        )
