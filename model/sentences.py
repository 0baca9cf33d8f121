"""A sentence encoder, which matches a query with timed text by its meaning."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from tokenizers import Tokenizer
from torch import Tensor, nn
from torch.nn import functional as F

from .device import has_onednn_kernels
from .hub import from_transformers
from .runtime import Runtime

SENTENCE_MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
MAX_TOKENS = 128
TOKENS_A_BATCH = 4096


def resolve_sentence_model(name: str) -> str:
    return str(Path(name).resolve()) if Path(name).is_dir() else name


class PackedLinear(nn.Module):
    """Its weights lie as oneDNN reads them. Reordering them for each product would take a third of a query's time."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self.packed, self.bias = torch.ops.mkldnn._reorder_linear_weight(layer.weight.detach()), layer.bias

    def forward(self, x: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise(x, self.packed, self.bias, "none", [], "")


class SentenceEncoder:
    """Any model of the sentence-transformers kind that takes the mean of its tokens."""

    def __init__(self, name: str, runtime: Runtime) -> None:
        with from_transformers(name) as transformers:
            self.tokenizer = Tokenizer.from_file(transformers.utils.cached_file(name, "tokenizer.json"))
            self.model = transformers.AutoModel.from_pretrained(name, dtype=torch.float32).to(runtime.device).eval()
        # Only these are converted, so that on a CPU the table of words stays in its file.
        packed = runtime.device.type == "cpu" and runtime.dtype == torch.float32 and has_onednn_kernels()
        for place, layer in list(self.model.named_modules()):
            if isinstance(layer, nn.Linear):
                self.model.set_submodule(place, PackedLinear(layer) if packed else layer.to(runtime.dtype))
        self.tokenizer.no_padding()
        self.tokenizer.enable_truncation(MAX_TOKENS)
        self.name, self.runtime, self.width = name, runtime, int(self.model.config.hidden_size)

    @torch.no_grad()
    def __call__(self, texts: Sequence[str], advance: Callable[[int], None] = lambda count: None) -> np.ndarray:
        """[N,D] of unit length. Each distinct text is encoded once, among others of its length, so none is padded."""
        rows, distinct = pd.factorize(pd.Series(texts, dtype=object))
        tokens = [each.ids for each in self.tokenizer.encode_batch_fast(distinct.tolist())]
        lengths, copies = np.array(list(map(len, tokens))), np.bincount(rows)
        vectors = np.empty((len(tokens), self.width), np.float32)
        for length in np.unique(lengths).tolist():
            alike, size = np.flatnonzero(lengths == length), TOKENS_A_BATCH // length
            for some in np.split(alike, range(size, len(alike), size)):
                with self.runtime.autocast():
                    states = self.model(self.runtime.send(np.array([tokens[row] for row in some]))).last_hidden_state
                vectors[some] = F.normalize(states.float().mean(1)).cpu().numpy()
                advance(int(copies[some].sum()))
        return vectors[rows]
