"""open_clip's names, and what its configurations say. open_clip is imported only when needed, as it brings torch."""

import json
import logging
import re
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .backbone_folders import LOCAL, folder_of, weight_files
from .errors import UserError
from .formats import Json
from .remote import HUB

IMPORTED = "imported:"  # stands where a backbone would, for features that came without their model
FORMS = f"MODEL (ViT-B-32, ViT-B-16-SigLIP2), MODEL:TAG, {HUB}ORG/REPO or {LOCAL}FOLDER"
CONFIG = "open_clip_config.json"


def resolve_backbone(name: str) -> str:
    """The one spelling of a backbone, such as ViT-B-32-quickgelu:openai for ViT-B/32."""
    if folder := folder_of(name):
        return f"{LOCAL}{folder}"
    if name.startswith(HUB):
        return name
    if name.startswith(IMPORTED):
        raise UserError(
            f"The features '{name.removeprefix(IMPORTED)}' were imported, so there is no model to encode anything new. "
            "Use their cache as it is, or run prvr-cache import."
        )
    import open_clip

    model, _, tag = name.partition(":")
    model = model.replace("/", "-")
    _refuse_unless_image_and_text(name, open_clip.get_model_config(model))
    tags = open_clip.list_pretrained_tags_by_model(model)
    tag = tag or (tags[0] if len(tags) == 1 else "openai")
    if not (weights := open_clip.get_pretrained_cfg(model, tag)):
        known = ", ".join(tags) or "none"
        raise UserError(f"open_clip has no weights '{tag}' for {model}. Write {model}:TAG; its tags are: {known}.")
    # Weights trained with QuickGELU also load into the plain model, and quietly score lower there.
    if weights.get("quick_gelu") and not model.endswith("-quickgelu"):
        model += "-quickgelu"
    return f"{model}:{tag}"


def short_name(resolved: str) -> str:
    """For a table or a figure. OpenAI's and SigLIP's weights are what a model's name alone means."""
    if folder := folder_of(resolved):
        return folder.name
    return re.sub(rf"^({IMPORTED}|{HUB})|(-quickgelu)?:openai$|:webli$", "", resolved)


def plain_name(resolved: str) -> str:
    """For a backbone that nothing was trained on top of. CLIP alone means OpenAI's."""
    return "plain CLIP" if resolved.endswith(":openai") else f"plain {short_name(resolved)}"


def open_clip_name(resolved: str) -> tuple[str, str | None]:
    """The model and the tag, as open_clip takes them."""
    model, _, tag = resolved.partition(":")
    return (resolved, None) if resolved.startswith((LOCAL, HUB)) else (model, tag)


def backbone_config(name: str) -> Json:
    import open_clip

    with loading(name := resolve_backbone(name)):
        config = open_clip.get_model_config(open_clip_name(name)[0])
    _refuse_unless_image_and_text(name, config)
    return config or {}


def wanted_picture(name: str) -> tuple[int, str]:
    """The side of the square that a backbone takes, and whether a picture is to be cropped or squashed to it."""
    import open_clip

    size = backbone_config(name := resolve_backbone(name))["vision_cfg"].get("image_size", 224)
    model, tag = open_clip_name(name)
    with loading(name):
        stored = (
            open_clip.get_pretrained_cfg(model, tag)
            if tag
            else json.loads(backbone_file(name, CONFIG).read_bytes()).get("preprocess_cfg", {})
        )
    fit = "crop" if stored.get("resize_mode", "shortest") == "shortest" else "squash"
    return size if isinstance(size, int) else max(size), fit


def backbone_file(name: str, file: str) -> Path:
    """Of a folder, or of a repository on the hub."""
    from huggingface_hub import hf_hub_download

    return folder / file if (folder := folder_of(name)) else Path(hf_hub_download(name.removeprefix(HUB), file))


@contextmanager
def loading(name: str) -> Iterator[None]:
    if (folder := folder_of(name)) and not weight_files(folder):
        raise UserError(f"There are no weights in {folder}. If it has moved, pass --backbone {LOCAL}FOLDER.")
    logging.getLogger("open_clip").setLevel(logging.CRITICAL)  # it logs the error that it then raises
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        raise UserError(
            f"Could not load the backbone {name}: {textwrap.shorten(str(error), 200)} Check the name and the network. "
            "For a machine that is offline, run prvr-cache fetch on one that shares its $HF_HOME."
        ) from None


def _refuse_unless_image_and_text(name: str, config: Json | None) -> None:
    if config is None:
        raise UserError(f"open_clip has no model '{name}'. --backbone takes {FORMS}.")
    if "vision_cfg" not in config or "embed_dim" not in config or "genlip_cfg" in config:
        raise UserError(f"{name} does not match pictures with text. Use a model such as ViT-B-16-SigLIP2.")
