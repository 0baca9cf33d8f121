"""Name, check and load an open_clip model."""

import logging
import textwrap
from dataclasses import fields
from typing import Any

import open_clip
from open_clip.model import CLIP, CLIPTextCfg, CLIPVisionCfg
from torch.nn import Parameter
from torch.overrides import TorchFunctionMode

from ..common.errors import UserError
from ..common.formats import digest
from .folders import LOCAL, folder_of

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


def load_backbone(name: str) -> CLIP:
    name = resolve_backbone(name)
    model, tag = open_clip_name(name)
    if (folder := folder_of(name)) and not folder.is_dir():
        raise UserError(f"The backbone's folder {folder} is not there. If it has moved, pass --backbone {LOCAL}FOLDER.")
    logging.getLogger("open_clip").setLevel(logging.CRITICAL)  # it logs the error that it then raises
    try:
        _refuse_unless_standard(name, open_clip.get_model_config(model))
        clip = open_clip.create_model(model, tag, require_pretrained=True)
    except UserError:
        raise
    except Exception as error:
        raise UserError(
            f"Could not load the backbone {name}: {textwrap.shorten(str(error), 200)} Check the name and the network. "
            "For a machine that is offline, run prvr-cache fetch on one that shares its $HF_HOME."
        ) from None
    assert isinstance(clip, CLIP)
    return clip


class LoadingOnly(TorchFunctionMode):
    """For building a model whose every tensor is then loaded: no random fills first, and no copy of the mapped file.

    That saves two seconds and half the memory.
    """

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if name in ("uniform_", "normal_", "kaiming_uniform_"):
            return args[0] if args else kwargs["tensor"]
        if name == "copy_" and isinstance(args[0], Parameter) and args[0].dtype == args[1].dtype:
            args[0].data = args[1].view(args[0].shape)
            return args[0]
        return func(*args, **kwargs or {})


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
