"""What is asked of a library: a sentence, a picture, or one of its own moments."""

import re
from dataclasses import dataclass
from functools import cache
from typing import Any

from torch import Tensor

from ..common.backbones import backbone_config
from ..model.clip import VideoCLIP

MANY_WORDS = 100_000  # only a model that was made for many languages has a vocabulary of this size
WORDS_TO_TELL, ODDS = 3, 50  # below these, English names and loanwords would pass for other languages
NOT_LATIN = re.compile(r"[^\W\x00-\u02ff\u1e00-\u1eff]")


@dataclass(frozen=True)
class Query:
    vector: Tensor
    worded: bool = True
    text: str | None = None
    notes: tuple[str, ...] = ()  # for whoever asked
    origin: tuple[str, float] | None = None  # the video and time that it was taken from, which is then no result


def notes_on(text: str, model: VideoCLIP) -> tuple[str, ...]:
    notes = []
    if model.tokenize([text])[1]:
        notes.append(f"Only the first {model.max_tokens} tokens of the query were read. Put what matters first.")
    if _reads_only_english(model.spec.backbone) and is_foreign(text):
        notes.append(
            "The query does not look English, and this library's pictures can be found only in English. "
            "Ask in English, or index with --backbone ViT-B-16-SigLIP2."
        )
    return tuple(notes)


def is_foreign(text: str) -> bool:
    if NOT_LATIN.search(text):
        return True
    if len(text.split()) < WORDS_TO_TELL:
        return False
    chances = dict(_identifier().rank(text))
    del chances["zxx"]  # numbers and codes
    return max(chances.values()) > ODDS * chances["en"]


@cache
def _identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)


@cache
def _reads_only_english(backbone: str) -> bool:
    text = backbone_config(backbone).get("text_cfg", {})
    return text.get("vocab_size", 0) < MANY_WORDS and not re.search("xlm|nllb|mt5", text.get("hf_model_name") or "")
