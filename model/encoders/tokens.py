"""Each backbone's own tokenizer."""

import json
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import open_clip
from open_clip.tokenizer import get_clean_fn
from tokenizers import Tokenizer as TokenizerFile

from ...common.backbone_folders import LOCAL
from ...common.backbones import HUB, backbone_config, backbone_file, loading, open_clip_name
from ...common.files import write_atomic
from .choice import is_siglip

SIGLIP_FILES = ("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json")


class Tokenizer:
    def __init__(self, backbone: str) -> None:
        self.stock: Any = open_clip.get_tokenizer(open_clip_name(backbone)[0])
        self.pad: int = getattr(self.stock, "pad_token_id", None) or 0

    def __call__(self, texts: Sequence[str], most: int) -> tuple[list[list[int]], int]:
        """Token ids without padding, and how many texts had to be cut. The end token always survives."""
        whole = [len(self.stock.encode(text, add_special_tokens=True)) for text in texts]
        rows = self.stock(list(texts), context_length=most).tolist() if texts else []
        padded_within = getattr(self.stock, "tokenizer_mode", "") == "clips"  # its class token is last of all
        cut = sum(length > most for length in whole)
        return [row if padded_within else row[:length] for row, length in zip(rows, whole)], cut

    def save(self, folder: Path) -> None:
        if hasattr(self.stock, "save_pretrained"):
            self.stock.save_pretrained(folder)


class SigLIPTokenizer(Tokenizer):
    """Straight from its file. Going through transformers takes seconds, and asks the hub for a file that it lacks."""

    def __init__(self, backbone: str) -> None:
        text = backbone_config(backbone)["text_cfg"]
        place = backbone if backbone.startswith(LOCAL) else HUB + text["hf_tokenizer_name"]
        self.files = [backbone_file(place, name) for name in SIGLIP_FILES]
        self.words = TokenizerFile.from_file(str(self.files[0]))
        self.clean = get_clean_fn(text.get("tokenizer_kwargs", {}).get("clean", "whitespace"))
        pad = json.loads(self.files[1].read_bytes())["pad_token"]
        self.pad = self.words.token_to_id(pad if isinstance(pad, str) else pad["content"]) or 0

    def __call__(self, texts: Sequence[str], most: int) -> tuple[list[list[int]], int]:
        rows = [self.words.encode(self.clean(text)).ids for text in texts]
        cut = sum(len(row) > most for row in rows)
        return [row if len(row) <= most else [*row[: most - 1], row[-1]] for row in rows], cut

    def save(self, folder: Path) -> None:
        for file in filter(Path.exists, self.files):
            write_atomic(folder / file.name, file.read_bytes())


@cache
def load_tokenizer(backbone: str) -> Tokenizer:
    with loading(backbone):
        return (SigLIPTokenizer if is_siglip(backbone_config(backbone)) else Tokenizer)(backbone)
