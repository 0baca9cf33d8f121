"""The caption decoder that the situation head and the dense captioning head are built on."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .device import places_of
from .word_by_word import WordByWord

END, UNKNOWN = 0, 1  # word ids; END also starts a caption
IGNORED = -100  # cross_entropy's mark for padding
HEADS = 8


def layers(kind: type[nn.Module], count: int, width: int, hidden: int, dropout: float) -> nn.ModuleList:
    options = {"dropout": dropout, "batch_first": True, "norm_first": True}
    return nn.ModuleList(kind(width, HEADS, hidden, **options) for _ in range(count))


def learnt(*shape: int) -> nn.Parameter:
    return nn.Parameter(0.2 * torch.randn(shape))


class Captioner(nn.Module):
    """A `subject` [N,M,width] is the vectors that each caption is to be about."""

    def __init__(self, words: list[str], most_words: int, width: int, depth: int, dropout: float) -> None:
        super().__init__()
        self.known_words, self.most_words = words, most_words
        self.word_ids = {word: number for number, word in enumerate(words, 2)}
        self.words, self.word_places = learnt(len(words) + 2, width), learnt(most_words + 1, width)
        self.caption_decoder = layers(nn.TransformerDecoderLayer, depth, width, 2 * width, dropout)
        self.to_word = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, len(words) + 2))

    def caption_loss(self, subject: Tensor, captions: Iterable[str]) -> Tensor:
        rows = [[*(self.word_ids.get(w, UNKNOWN) for w in text.split()[: self.most_words]), END] for text in captions]
        targets = nn.utils.rnn.pad_sequence(list(map(torch.tensor, rows)), True, IGNORED)
        targets, real = targets.to(subject.device, non_blocking=True), places_of(targets != IGNORED, subject.device)
        return F.cross_entropy(self.to_word(self._decoded(subject, targets[:, :-1])[real]), targets[real])

    def caption(self, subject: Tensor) -> list[str]:
        """Greedily. Only the captions that have not ended are worked on."""
        words = torch.full((len(subject), self.most_words + 2), END, device=subject.device)
        going = torch.arange(len(subject), device=subject.device)
        steps = [WordByWord(layer, subject, self.most_words) for layer in self.caption_decoder]
        for place in range(self.most_words):
            if not len(going):
                break
            x = self.words[words[going, place]] + self.word_places[place]
            for step in steps:
                x = step(x, going, place)
            logits = self.to_word(x)
            logits[:, UNKNOWN] = -torch.inf
            words[going, place + 1] = logits.argmax(1)
            going = going[words[going, place + 1] != END]
        rows = words[:, 1:].tolist()
        return [" ".join(self.known_words[word - 2] for word in row[: row.index(END)]) for row in rows]

    def _decoded(self, subject: Tensor, words: Tensor) -> Tensor:
        """The captions so far [N,L] -> a vector for each next word [N,L+1,width]."""
        x = self.words[F.pad(words.clamp(min=0), (1, 0), value=END)] + self.word_places[: words.shape[1] + 1]
        ahead = torch.ones(x.shape[1], x.shape[1], dtype=torch.bool, device=x.device).triu(1)
        for layer in self.caption_decoder:
            x = layer(x, subject, tgt_mask=ahead)
        return x
