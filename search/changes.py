"""A fixed camera or a screen shows the same picture for minutes. It is encoded once."""

from collections.abc import Callable

import numpy as np
from PIL import Image

CELL = 4  # pixels a side. Their mean is nearly free of a camera's grain
CHANGED_SHARE = 0.004  # of the cells: more than a clock or a pointer takes
CONTRAST_SHARE, LEAST_LEVELS, MOST_LEVELS = 0.2, 3, 12  # a cell's change counts from here, which is less in the dark


class Changes:
    """Passes on only the pictures that differ from the last one that it passed on, so a slow change adds up."""

    def __init__(self, keep: Callable[[np.ndarray], int]) -> None:
        self.keep, self.place, self.cells, self.levels = keep, 0, None, 0.0

    def __call__(self, picture: np.ndarray) -> int:
        cells = np.asarray(Image.fromarray(picture).reduce(CELL), np.int16)
        if self.cells is None or (abs(cells - self.cells) > self.levels).any(-1).mean() > CHANGED_SHARE:
            self.place, self.cells = self.keep(picture), cells
            self.levels = np.clip(CONTRAST_SHARE * cells.std((0, 1)).max(), LEAST_LEVELS, MOST_LEVELS)
        return self.place
