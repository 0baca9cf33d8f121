"""When each frame of a video is on screen, and which stretches of it are damaged."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

Spans = list[list[float]]  # [start, end] in seconds


@dataclass(frozen=True)
class Timeline:
    times: np.ndarray  # when each frame comes on screen, in seconds on a player's clock, ascending
    end: float
    damaged: tuple[tuple[float, float], ...] = ()  # apart and in order

    def showing(self, moments: np.ndarray) -> np.ndarray:
        """The index of the frame that is on screen at each moment."""
        return np.maximum(np.searchsorted(self.times, moments + 1e-6, side="right") - 1, 0)

    def intact_before(self, moments: np.ndarray) -> np.ndarray:
        """How many undamaged seconds lie before each moment."""
        starts, ends = np.reshape(self.damaged, (-1, 2)).T
        return moments - (moments[..., None] - starts).clip(0, ends - starts).sum(-1)

    def spread(self, spans: np.ndarray, count: int) -> np.ndarray:
        """Spans [...,2] -> the centres of equal segments of what is undamaged in each, [...,count]."""
        first, last = np.moveaxis(self.intact_before(spans), -1, 0)[..., None]
        intact = first + (last - first) * (np.arange(count) + 0.5) / count
        starts, ends = np.reshape(self.damaged, (-1, 2)).T
        passed = np.searchsorted(self.intact_before(starts), intact + 1e-5)
        return intact + np.concatenate([[0], np.cumsum(ends - starts)])[passed]


def merged(spans: Iterable[tuple[float, float]]) -> tuple[tuple[float, float], ...]:
    apart: list[tuple[float, float]] = []
    for start, end in sorted(span for span in spans if span[0] < span[1]):
        if apart and start <= apart[-1][1]:
            apart[-1] = apart[-1][0], max(end, apart[-1][1])
        else:
            apart.append((start, end))
    return tuple(apart)


def describe_damage(spans: Spans) -> str:
    more = f" and in {len(spans) - 3:,} more places" * (len(spans) > 3)
    return "damaged " + ", ".join(f"from {start:.1f} to {end:.1f} s" for start, end in spans[:3]) + more
