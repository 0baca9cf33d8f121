"""What a model is, as plain data. The defaults are ITA's; `plain_clip` turns every addition off."""

from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from pydantic import Field, PositiveFloat, PositiveInt, with_config

from ..common.errors import UserError
from ..common.settings import STRICT

DEFAULT_BACKBONE = "ViT-B-32"  # the papers'

POOLINGS = {
    "mean": "mean of the frames",
    "windows": "best frame, or best mean of 2, 4, 8 or 16 neighbours",
    "contextualizer": "the contextualizer's video token",
    "method": "the method's own",
}

Pooling = Literal["affinity", "mean", "windows", "contextualizer", "method"]
FrameCount = Annotated[int, Field(ge=1, le=1_000_000)]


@with_config(STRICT)
@dataclass(frozen=True)
class Scoring:
    """How a clip's frames make one score."""

    top_k: FrameCount = 4
    temperature: PositiveFloat = 0.05
    threshold: float | None = None  # in place of top_k: the best frame, and all others above this cosine
    pooling: Pooling = "affinity"  # the other fields are of this one

    def __str__(self) -> str:
        if self.pooling != "affinity":
            return POOLINGS[self.pooling]
        if self.threshold is not None:
            return f"frames above {self.threshold:g}, weighted at temperature {self.temperature:g}"
        if self.top_k == 1:
            return "best frame"
        return f"top {self.top_k} frames, weighted at temperature {self.temperature:g}"


@with_config(STRICT)
@dataclass(frozen=True)
class MethodSpec:
    """A user's method. Its file is named only to tell the user what to pass, and is never opened for that."""

    name: Annotated[str, Field(pattern=r"^[\w.]+$")]  # never FILE.py:CLASS, which would be imported
    file: str
    code: str  # a fingerprint
    settings: dict[str, Any]
    width: PositiveInt  # of the embeddings that it takes
    text_width: PositiveInt | None = None  # of the queries, where it is another


@with_config(STRICT)
@dataclass(frozen=True)
class ModelSpec:
    backbone: str = DEFAULT_BACKBONE
    frames: PositiveInt | None = None  # a clip; None if the model takes any number
    max_tokens: Annotated[int, Field(ge=3)] = 64
    lora_rank: Annotated[int, Field(ge=0, le=4096)] = 8
    lora_alpha: PositiveFloat = 16.0
    lora_towers: tuple[Literal["image", "text"], ...] = ("image", "text")
    # "qkv" is one pair of factors for the packed projection; "q", "k" and "v" are a pair each.
    lora_layers: tuple[Literal["qkv", "q", "k", "v", "out", "up", "down"], ...] = ("qkv",)
    finetune: bool = False  # train the image blocks' own weights, in place of LoRA
    frame_embedding: bool = True
    groups: tuple[FrameCount, ...] = (2, 4)  # frames that attend together, in the last image blocks
    grouping: Literal["fixed", "overlapping", "sliding"] = "fixed"
    relative_bias: bool = True
    relative_bias_start: float = 0.0  # between different frames; far below zero, they start apart
    global_attention: bool = True
    global_attention_start: Literal["zero", "random"] = "zero"
    contextualizer: Annotated[int, Field(ge=0, le=64)] = 0  # its layers
    global_attention_heads: PositiveInt = 8
    event_frames: PositiveInt = 4
    scoring: Scoring = field(default_factory=Scoring)
    base: ModelSpec | None = None  # an earlier adapter, merged into the backbone and frozen
    method: MethodSpec | None = None

    def __post_init__(self) -> None:
        if not self.lora_layers or ("qkv" in self.lora_layers and set(self.lora_layers) & set("qkv")):
            raise UserError('lora_layers takes "qkv" or any of "q", "k" and "v", and any of "out", "up" and "down".')


def plain_clip(backbone: str = DEFAULT_BACKBONE) -> ModelSpec:
    return ModelSpec(
        backbone,
        max_tokens=77,
        lora_rank=0,
        frame_embedding=False,
        groups=(),
        global_attention=False,
        scoring=Scoring(top_k=1),
    )
