"""Dense captioning on frozen features, after PDVC: event queries that each give a span, a confidence and a sentence."""

from dataclasses import dataclass
from typing import Annotated, NamedTuple

import torch
from pydantic import Field, with_config
from torch import Tensor, nn
from torch.nn import functional as F

from ..common.formats import Format
from ..common.settings import STRICT
from .captioner import HEADS, Captioner, layers, learnt

FORMAT = Format("prvr caption head", 1)
FRAMES, CAPTION_WORDS = 100, 30
FOCAL_SCALE, FOCAL_SHIFT = 2.0, 1.0  # roughly from a logit that focal loss trained to true log odds
SNAP = 0.05  # how far an end is drawn, as a share of the video


@with_config(STRICT)
@dataclass(frozen=True)
class CaptionSpec:
    width: Annotated[int, Field(ge=16, le=8192, multiple_of=16)] = 512
    layers: Annotated[int, Field(ge=1, le=64)] = 2
    event_queries: Annotated[int, Field(ge=1, le=1000)] = 10  # the most events that it finds in a video
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.1


class Guess(NamedTuple):
    """What one layer of the decoder makes of V videos, with E queries."""

    events: Tensor  # [V,E,width]
    spans: Tensor  # [V,E,2] as shares of the video
    confidence: Tensor  # [V,E] logits
    counter: Tensor  # [V,E+1] logits of how many events there are


class CaptionHead(Captioner):
    """In place of deformable attention, each query attends with a bias towards its span, which each layer refines."""

    def __init__(self, spec: CaptionSpec, words: list[str], features: int) -> None:
        super().__init__(words, CAPTION_WORDS, width := spec.width, 1, spec.dropout)
        self.centre = nn.Buffer(torch.zeros(features))  # of the training frames, which all share most of their length
        self.read = nn.Sequential(nn.LayerNorm(features), nn.Linear(features, width))
        self.read_change = nn.Linear(1, width)
        self.encoder = layers(nn.TransformerEncoderLayer, spec.layers, width, 512, spec.dropout)
        self.decoder = layers(nn.TransformerDecoderLayer, spec.layers, width, 512, spec.dropout)
        self.queries, self.norm = learnt(spec.event_queries, width), nn.LayerNorm(width)
        centres = (torch.arange(spec.event_queries) + 0.5) / spec.event_queries
        self.anchors = nn.Parameter(torch.stack([centres - 0.125, centres + 0.125], 1).clamp(0, 1))
        self.read_span = nn.Linear(2 * width, width)
        self.to_span = nn.Sequential(nn.Linear(width, width), nn.GELU(), last := nn.Linear(width, 2))
        self.to_confidence, self.to_count = nn.Linear(width, 1), nn.Linear(width, spec.event_queries + 1)
        self.to_edge = nn.Linear(width, 1)
        nn.init.zeros_(last.weight)
        nn.init.zeros_(last.bias)

    def forward(self, frames: Tensor) -> tuple[Tensor, list[Guess]]:
        """Unit frames [V,FRAMES,D] -> those frames at the head's width, and each layer's guess."""
        frames, times = frames - self.centre, _middles(frames.device)
        change = 1 - F.cosine_similarity(frames, F.pad(frames, (0, 0, 1, -1)), dim=2)
        content = self.read(frames)
        x = content + self.read_change(4 * change[..., None]) + self._waves(times)
        for layer in self.encoder:
            x = layer(x)
        y, spans, guesses = self.queries.expand(len(x), -1, -1), self.anchors.expand(len(x), -1, -1), []
        edges = self.to_edge(x)[..., 0]
        for layer in self.decoder:
            centre, length = spans.detach().mean(2, keepdim=True), spans.detach().diff().abs()
            nearness = -0.5 * ((times - centre) / (length / 2 + 1 / FRAMES)) ** 2
            bias = nearness[:, None] * 0.5 ** torch.arange(-1, HEADS - 1, device=x.device)[:, None, None]
            y = layer(y + self.read_span(self._waves(spans.detach()).flatten(2)), x, memory_mask=bias.flatten(0, 1))
            events = self.norm(y)
            spans = _snapped(spans + self.to_span(events) / 4, edges)
            confidence = self.to_confidence(events)[..., 0]
            guesses.append(Guess(events, spans, confidence, self._counter(events, confidence.detach())))
        return content, guesses

    def subjects(self, content: Tensor, events: Tensor, spans: Tensor) -> Tensor:
        """What a caption is about [V,E,2,width]: its event, and the mean of the frames in its span."""
        edges = torch.linspace(0, 1, FRAMES + 1, device=spans.device)
        weights = (torch.minimum(spans[..., 1:], edges[1:]) - torch.maximum(spans[..., :1], edges[:-1])).clamp(min=1e-9)
        return torch.stack([events, weights / weights.sum(2, keepdim=True) @ content], 2)

    def _counter(self, events: Tensor, confidence: Tensor) -> Tensor:
        """Each count n starts from the odds that just the n most confident queries are right."""
        odds = F.pad((FOCAL_SCALE * confidence.sort(1, descending=True).values + FOCAL_SHIFT).cumsum(1), (1, 0))
        return odds + self.to_count(events.amax(1))

    def _waves(self, shares: Tensor) -> Tensor:
        """[...] -> [...,width], from half a turn over the video to one every four frames."""
        speeds = torch.pi * (FRAMES / 2) ** torch.linspace(0, 1, self.queries.shape[1] // 2, device=shares.device)
        return torch.cat([(shares[..., None] * speeds).sin(), (shares[..., None] * speeds).cos()], -1)


def _snapped(spans: Tensor, edges: Tensor) -> Tensor:
    """Draw each end towards the nearby frames before which an event is likely to start or stop, given their logits."""
    places, edges = torch.linspace(0, 1, FRAMES + 1, device=spans.device), torch.cat([edges, edges[:, :1]], 1)
    weights = (edges[:, None, None] - 0.5 * ((places - spans[..., None]) / SNAP) ** 2).softmax(3)
    return (weights @ places).sort(2).values


def _middles(device: torch.device) -> Tensor:
    return (torch.arange(FRAMES, device=device) + 0.5) / FRAMES
