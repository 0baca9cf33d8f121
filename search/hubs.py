"""Some frames match almost any sentence. A library knows by how much, from a bank of everyday ones."""

from pathlib import Path

import numpy as np
import torch
from torch.nn import functional as F

from ..cache.encode import embed_texts
from ..model.clip import VideoCLIP
from ..model.matching import FRAMES, Stored

FRAMES_AT_ONCE = 1 << 13


def everyday_bank(model: VideoCLIP) -> np.ndarray:
    lines = Path(__file__).with_name("everyday.txt").read_text(encoding="utf-8").splitlines()
    return embed_texts(model, [line for line in lines if not line.startswith("#")])[0].astype(np.float16)


def frame_hubness(embeddings: np.ndarray, bank: np.ndarray) -> np.ndarray:
    """[C,T]"""
    sentences, size, parts = torch.from_numpy(bank).float(), max(1, FRAMES_AT_ONCE // embeddings.shape[1]), []
    for start in range(0, len(embeddings), size):
        stored = Stored(F.normalize(torch.tensor(embeddings[start : start + size]).float(), dim=-1), bank=sentences)
        parts.append(np.asarray(stored.hubness(FRAMES, lambda match: match.cosines))[..., 0])
    return np.concatenate(parts)
