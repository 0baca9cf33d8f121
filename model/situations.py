"""Situation recognition on frozen features, after VideoWhisperer: verbs, and a caption for each given role."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import torch
from pydantic import Field, with_config
from torch import Tensor, nn

from ..common.errors import UserError
from ..common.formats import Format, Json
from ..common.settings import STRICT, checked
from ..manifests.events import MAX_EVENTS
from .captioner import Captioner, layers, learnt
from .run_folder import BEST
from .tensors import load_tensors

FORMAT = Format("prvr situation head", 1)
CAPTION_WORDS = 15


@with_config(STRICT)
@dataclass(frozen=True)
class HeadSpec:
    width: Annotated[int, Field(ge=8, le=8192, multiple_of=8)] = 1024
    layers: Annotated[int, Field(ge=1, le=64)] = 3
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.1


@dataclass(frozen=True)
class Vocabulary:
    verbs: list[str]
    roles: list[str]
    words: list[str]  # from id 2


class SituationHead(Captioner):
    def __init__(self, spec: HeadSpec, vocabulary: Vocabulary, features: int, event_frames: int) -> None:
        super().__init__(vocabulary.words, CAPTION_WORDS, width := spec.width, spec.layers, spec.dropout)
        self.vocabulary = vocabulary
        self.read = nn.Sequential(nn.LayerNorm(features), nn.Linear(features, width))
        self.event_places, self.token_places, self.role_queries = (
            learnt(size, width) for size in (MAX_EVENTS, 1 + event_frames, len(vocabulary.roles) + 1)
        )
        self.video_encoder, self.role_decoder = (
            layers(kind, spec.layers, width, 2 * width, spec.dropout)
            for kind in (nn.TransformerEncoderLayer, nn.TransformerDecoderLayer)
        )
        self.to_verb = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, len(vocabulary.verbs)))

    def forward(self, tokens: Tensor, present: Tensor, roles: Tensor) -> tuple[Tensor, Tensor]:
        """Each event's token and frames [C,E,1+F,D], which events are `present` [C,E], and their roles' ids
        [C,E,R], negative where there is none -> verb logits [C,E,verbs], and the roles' vectors [C,E,R,1,width].
        """
        events, each, most = tokens.shape[1], tokens.shape[2], roles.shape[2]
        x = (self.read(tokens) + self.event_places[:events, None] + self.token_places).flatten(1, 2)
        for layer in self.video_encoder:
            x = layer(x, src_key_padding_mask=~present.repeat_interleave(each, 1))
        summaries = x[:, ::each]

        # Roles attend to each other across the clip, and to their own event's frames.
        event = torch.arange(events, device=x.device)
        elsewhere = event.repeat_interleave(most)[:, None] != event.repeat_interleave(each)
        hidden = (roles < 0).flatten(1)
        hidden[:, 0] = False  # a clip without roles still needs something to attend to
        y = (self.role_queries[roles.clamp(min=0)] + summaries[:, :, None]).flatten(1, 2)
        for layer in self.role_decoder:
            y = layer(y, x, memory_mask=elsewhere, tgt_key_padding_mask=hidden)
        return self.to_verb(summaries), y.unflatten(1, (events, most, 1))


def load_head(run: Path) -> tuple[SituationHead, Json]:
    """A run's best head, and its file's header."""
    path = run / BEST if run.is_dir() else run
    if not path.is_file():
        raise UserError(f"{run} holds no trained head. Make one with prvr-train --recipe situations.")
    header, tensors = load_tensors(FORMAT, path.read_bytes(), path)
    head = SituationHead(checked(HeadSpec, header["spec"], path), Vocabulary(**header["vocabulary"]), *header["shape"])
    head.load_state_dict({name: torch.tensor(tensor) for name, tensor in tensors.items()})
    return head, header
