"""A video's pictures on their way from the decoder to the model. They wait in a file, so memory stays flat."""

from pathlib import Path

import numpy as np


class CannotSpool(Exception):
    """The library's disk failed, which is no fault of the video's."""


class Spool:
    def __init__(self, path: Path, size: int) -> None:
        self.path, self.shape = path, (size, size, 3)

    def add(self, picture: np.ndarray) -> int:
        """Returns its place."""
        try:
            with self.path.open("ab") as file:
                place = file.tell()
                file.write(picture.data)
        except OSError as error:
            raise CannotSpool(error.errno, error.strerror, str(self.path)) from None
        return place

    def read(self, places: np.ndarray) -> np.ndarray:
        pictures = np.empty((*places.shape, *self.shape), np.uint8)
        with self.path.open("rb") as file:
            for picture, place in zip(pictures.reshape(-1, *self.shape), places.flat):
                file.seek(int(place))
                file.readinto(picture.data)
        return pictures
