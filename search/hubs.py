"""Some frames match almost any sentence. A library knows by how much, from a bank of everyday ones."""

from pathlib import Path

import numpy as np
import torch
from torch.nn import functional as F

from ..cache.contents import Cache
from ..cache.encode import embed_texts
from ..model.clip import VideoCLIP
from ..model.matching import FRAMES, Stored

FRAMES_AT_ONCE = 1 << 13
WEAK_BELOW = 3.0  # in `strength`; docs/search.md has its measurement


def everyday_sentences() -> list[str]:
    lines = Path(__file__).with_name("everyday.txt").read_text(encoding="utf-8").splitlines()
    return [line for line in lines if not line.startswith("#")]


def everyday_bank(model: VideoCLIP) -> np.ndarray:
    return embed_texts(model, everyday_sentences())[0].astype(np.float16)


def strength(frames: np.ndarray, queries: np.ndarray, bank: np.ndarray) -> np.ndarray:
    """[N,Q]: how many standard deviations each cosine lies above those of its frame with everyday sentences.

    Unlike a cosine, it means much the same for any model.
    """
    seen, asked, everyday = (torch.from_numpy(each).float() for each in (frames, queries, bank))
    spread, mean = torch.std_mean(seen @ everyday.T, 1, keepdim=True)
    return ((seen @ asked.T - mean) / spread).numpy()


def spread_out(library: Cache, frames: int) -> np.ndarray:
    """The rows of clips from all over a library, with about so many frames."""
    clips, each = library.clips.times.shape
    return np.unique(np.linspace(0, clips - 1, max(1, frames // each)).astype(int))


def score_scale(library: Cache) -> tuple[float, float]:
    """The score of a typical frame at a `strength` of zero, and what each point of strength adds."""
    frames = torch.from_numpy(library.clips.embeddings[spread_out(library, 1024)]).float()
    spread, mean = torch.std_mean(frames @ torch.from_numpy(library.bank).float().T, -1)
    return mean.mean().item(), spread.mean().item()


def frame_hubness(embeddings: np.ndarray, bank: np.ndarray) -> np.ndarray:
    """[C,T]"""
    sentences, size = torch.from_numpy(bank).float(), max(1, FRAMES_AT_ONCE // embeddings.shape[1])
    hubness = np.empty(embeddings.shape[:2], np.float32)
    for start in range(0, len(embeddings), size):
        stored = Stored(F.normalize(torch.tensor(embeddings[start : start + size]).float(), dim=-1), bank=sentences)
        hubness[start : start + size] = np.asarray(stored.hubness(FRAMES, lambda match: match.cosines))[..., 0]
    return hubness
