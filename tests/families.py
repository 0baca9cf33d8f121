"""A small model of each of open_clip's families, with random weights, in a folder as open_clip reads one."""

import json

import open_clip
import torch
from safetensors.torch import save_model
from tokenizers import Tokenizer, models, pre_tokenizers, processors

THIN = {"width": 32, "heads": 2, "layers": 2}
THIN_VIT = {"width": 32, "head_width": 16, "layers": 2, "patch_size": 56}
THIN_TIMM = {"timm_model_kwargs": {"embed_dim": 32, "depth": 2, "num_heads": 2}}
THIN_PATCHES = {"timm_model_kwargs": THIN_TIMM["timm_model_kwargs"] | {"patch_size": 56}}
# A member of each family, and what makes its image tower small.
FAMILIES = {
    "ViT-B-16-SigLIP2": THIN_PATCHES,
    "ViT-B-16-SigLIP2-naflex": THIN_TIMM,
    "PE-Core-B-16": THIN_TIMM,
    "EVA02-B-16": THIN_TIMM,
    "MobileCLIP2-S0": {},
    "convnext_base": {"timm_model_kwargs": {"depths": [1] * 4, "dims": [8] * 4}},
    "ViTamin-S": {"timm_model_kwargs": {"depth": 2}},
    "RN50": {"layers": [1] * 4, "width": 8},
    "coca_ViT-B-32": THIN_VIT | {"attn_pooler_heads": 2},
    "mammut_ViT-L-14": THIN_VIT,
    "ViT-L-14-CLIPA": THIN_VIT,
    "roberta-ViT-B-32": THIN_VIT,
}
WORDS = ["<pad>", "<eos>", "<unk>", "a", "dog", "word", "wave", "part", *"0123456789"]


def write_backbone(folder, family):
    config = open_clip.get_model_config(family)
    config["embed_dim"], text = 32, config.get("text_cfg") or config["multimodal_cfg"]
    config["vision_cfg"] |= FAMILIES[family]
    if "hf_model_name" in text:
        sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2, "num_hidden_layers": 2}
        (folder / "config.json").write_text(json.dumps({"model_type": "roberta", "pad_token_id": 0} | sizes))
        text |= {"hf_model_name": str(folder)}
    else:
        text |= THIN
    if "multimodal_cfg" in config:
        config["multimodal_cfg"] |= THIN
    if "hf_tokenizer_name" in text:
        _write_tokenizer(folder)
        text |= {"vocab_size": len(WORDS), "tokenizer_kwargs": {"clean": "canonicalize"}}
    tags = open_clip.list_pretrained_tags_by_model(family)
    stored = open_clip.get_pretrained_cfg(family, tags[0]) if tags else {}
    picture = {key: stored[key] for key in ("mean", "std", "interpolation", "resize_mode") if key in stored}
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": config, "preprocess_cfg": picture}))
    torch.manual_seed(0)
    model = open_clip.create_model(f"local-dir:{folder}", load_weights=False, pretrained_text=False)
    for tensor in model.parameters():  # so that no bias or gain is at a value that would hide a mistake
        tensor.data += 0.03 * torch.randn_like(tensor)
    save_model(model, str(folder / "open_clip_model.safetensors"))
    return f"local-dir:{folder}"


def _write_tokenizer(folder):
    words = Tokenizer(models.WordLevel({word: number for number, word in enumerate(WORDS)}, "<unk>"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    words.post_processor = processors.TemplateProcessing("$A <eos>", special_tokens=[("<eos>", 1)])
    words.save(str(folder / "tokenizer.json"))
    special = {"pad_token": "<pad>", "eos_token": "<eos>", "unk_token": "<unk>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(special | {"tokenizer_class": "PreTrainedTokenizerFast"}))
