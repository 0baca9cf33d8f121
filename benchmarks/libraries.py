"""Search libraries of any size, made from real frames' embeddings without encoding."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from prvr.cache import open_cache
from prvr.cache.about import Indexing
from prvr.cache.contents import Cache, Clips
from prvr.common.formats import digest
from prvr.search import index_folder
from prvr.search.files import File
from prvr.search.indexing import SEARCH_BACKBONE
from prvr.search.shortlist import VOLUME_FRAMES, keep_in_step
from prvr.search.writer import LibraryWriter

from .inputs import Inputs

BACKBONE = os.environ.get("PRVR_BENCH_BACKBONE", SEARCH_BACKBONE)
FRAMES, WINDOWS = 8, 75  # a window, and a video of ten minutes
NOISE = 0.35  # the length of what is added to a unit embedding; half is shared by a window's frames
ROOM = 56  # frames that the last volume of a large library lacks, which is the worst case for adding and for asking


def seeds(inputs: Inputs, backbone: str = BACKBONE) -> Path:
    """A library of real clips, if there are any."""
    videos = inputs.varied_videos() or inputs.folder_of(inputs.video(480, 150, 250))
    return inputs.made(f"seeds-{backbone}.h5", lambda path: index_folder(videos, path, fps=0.25, backbone=backbone))


def library(inputs: Inputs, hours: int) -> Path:
    """Its videos are stand-ins, in the folder `videos` beside it."""
    path = inputs.folder / f"library-{hours}h-{BACKBONE}" / "library.h5"
    if not path.exists():
        _build(open_cache(seeds(inputs)), hours, inputs.scratch(path.parent.name) / path.name)
    return path


def _build(real: Cache, hours: int, path: Path) -> None:
    """Each window is a real one, moved by noise that has the real frames' covariance."""
    assert real.library
    windows, random = torch.from_numpy(real.clips.embeddings[:]).float(), torch.Generator().manual_seed(0)
    _, spread, axes = torch.linalg.svd(windows.flatten(0, 1) - windows.mean((0, 1)), full_matrices=False)
    colour = NOISE / 2**0.5 * (spread / spread.norm())[:, None] * axes

    def clips(count: int) -> Clips:
        frames = windows[torch.randint(len(windows), (count,), generator=random)]
        for shape in ((count, 1), (count, FRAMES)):
            frames += torch.randn(*shape, len(colour), generator=random) @ colour
        starts, embeddings = (
            FRAMES * np.arange(count, dtype=float)[:, None],
            torch.nn.functional.normalize(frames, dim=-1),
        )
        times = starts + np.arange(FRAMES) + 0.5
        spans, norms = starts + np.array([0, FRAMES]), np.ones(times.shape, np.float32)
        return Clips(np.zeros(count, int), spans, times, norms, embeddings.half().numpy())

    counts, a_volume = [WINDOWS] * (6 * hours), -(-VOLUME_FRAMES // (WINDOWS * FRAMES))
    if len(counts) > 3 * a_volume:
        counts += [WINDOWS] * (-len(counts) % a_volume)
        counts[-1] = (VOLUME_FRAMES - ROOM) // FRAMES - WINDOWS * (a_volume - 1)
    about = replace(real.library, library=Indexing(FRAMES, 1.0))
    writer, root, files = LibraryWriter(path, None, real.adapter, about, "cpu"), path.with_name("videos"), []
    root.mkdir()
    for number, count in enumerate(counts):
        (video := root / f"{number:05}.mp4").write_text(f"stands in for video {number}")
        files.append(File(str(root), video.name, video.stat().st_size, video.stat().st_mtime_ns, 2 * digest(number)))
        writer.parts.save(f"{writer.recipe}-{files[-1].source}", clips(count))
    writer.publish(files)
    keep_in_step(open_cache(path))
