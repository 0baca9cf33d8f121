"""Situation recognition on frozen features, after VideoWhisperer: verbs, and a caption for each given role."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import torch
from pydantic import Field, with_config
from torch import Tensor, nn
from torch.nn import functional as F

from ..common.errors import UserError
from ..common.formats import Format, Json
from ..common.settings import STRICT, checked
from ..manifests.events import MAX_EVENTS
from .run_folder import BEST
from .tensors import load_tensors

FORMAT = Format("prvr situation head", 1)
CAPTION_WORDS = 15
END, UNKNOWN = 0, 1  # word ids; END also starts a caption
IGNORED = -100  # cross_entropy's mark for padding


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


class SituationHead(nn.Module):
    def __init__(self, spec: HeadSpec, vocabulary: Vocabulary, features: int, event_frames: int) -> None:
        super().__init__()
        self.vocabulary, width = vocabulary, spec.width
        self.word_ids = {word: number for number, word in enumerate(vocabulary.words, 2)}
        self.read = nn.Sequential(nn.LayerNorm(features), nn.Linear(features, width))
        sizes = (MAX_EVENTS, 1 + event_frames, len(vocabulary.roles) + 1, len(vocabulary.words) + 2, CAPTION_WORDS + 1)
        self.event_places, self.token_places, self.role_queries, self.words, self.word_places = (
            nn.Parameter(0.2 * torch.randn(size, width)) for size in sizes
        )

        def stack(layer: type[nn.Module]) -> nn.ModuleList:
            options = {"dropout": spec.dropout, "batch_first": True, "norm_first": True}
            return nn.ModuleList(layer(width, 8, 2 * width, **options) for _ in range(spec.layers))

        self.video_encoder = stack(nn.TransformerEncoderLayer)
        self.role_decoder, self.caption_decoder = stack(nn.TransformerDecoderLayer), stack(nn.TransformerDecoderLayer)
        self.to_verb, self.to_word = (
            nn.Sequential(nn.LayerNorm(width), nn.Linear(width, size)) for size in (len(vocabulary.verbs), sizes[3])
        )

    def forward(self, tokens: Tensor, present: Tensor, roles: Tensor) -> tuple[Tensor, Tensor]:
        """Each event's token and frames [C,E,1+F,D], which events are `present` [C,E], and their roles' ids
        [C,E,R], negative where there is none -> verb logits [C,E,verbs], and a vector a role [roles,width].
        """
        events, each, most = tokens.shape[1], tokens.shape[2], roles.shape[2]
        x = (self.read(tokens) + self.event_places[:events, None] + self.token_places).flatten(1, 2)
        for layer in self.video_encoder:
            x = layer(x, src_key_padding_mask=~present.repeat_interleave(each, 1))
        summaries = x[:, ::each]

        # Roles attend to each other across the clip, and to their own event's frames.
        event = torch.arange(events, device=x.device)
        elsewhere = event.repeat_interleave(most)[:, None] != event.repeat_interleave(each)
        asked = (roles >= 0).flatten(1)
        hidden = ~asked
        hidden[:, 0] = False  # a clip without roles still needs something to attend to
        y = (self.role_queries[roles.clamp(min=0)] + summaries[:, :, None]).flatten(1, 2)
        for layer in self.role_decoder:
            y = layer(y, x, memory_mask=elsewhere, tgt_key_padding_mask=hidden)
        return self.to_verb(summaries), y[asked]

    def word_logits(self, roles: Tensor, words: Tensor) -> Tensor:
        """Role vectors [N,width] and their captions so far [N,L] -> logits of each next word [N,L+1,words]."""
        x = self.words[F.pad(words.clamp(min=0), (1, 0), value=END)] + self.word_places[: words.shape[1] + 1]
        ahead = torch.ones(x.shape[1], x.shape[1], dtype=torch.bool, device=x.device).triu(1)
        for layer in self.caption_decoder:
            x = layer(x, roles[:, None], tgt_mask=ahead)
        return self.to_word(x)

    def caption(self, roles: Tensor) -> list[str]:
        """Greedily."""
        words = torch.zeros(len(roles), 0, dtype=torch.int64, device=roles.device)
        while words.shape[1] < CAPTION_WORDS and not (words == END).any(1).all():
            logits = self.word_logits(roles, words)[:, -1]
            logits[:, UNKNOWN] = -torch.inf
            words = torch.column_stack([words, logits.argmax(1)])
        rows = ([*row, END] for row in words.tolist())
        return [" ".join(self.vocabulary.words[word - 2] for word in row[: row.index(END)]) for row in rows]

    def targets(self, captions: Iterable[str]) -> Tensor:
        """Word ids [N,L], each caption ending in END."""
        rows = [[*(self.word_ids.get(w, UNKNOWN) for w in text.split()[:CAPTION_WORDS]), END] for text in captions]
        return nn.utils.rnn.pad_sequence([torch.tensor(row) for row in rows], True, IGNORED)


def load_head(run: Path) -> tuple[SituationHead, Json]:
    """A run's best head, and its file's header."""
    path = run / BEST if run.is_dir() else run
    if not path.is_file():
        raise UserError(f"{run} holds no trained head. Make one with prvr-train --recipe situations.")
    header, tensors = load_tensors(FORMAT, path.read_bytes(), path)
    head = SituationHead(checked(HeadSpec, header["spec"], path), Vocabulary(**header["vocabulary"]), *header["shape"])
    head.load_state_dict({name: torch.tensor(tensor) for name, tensor in tensors.items()})
    return head, header
