"""Sentences to try on a library: the everyday ones that some of its frames match best."""

import numpy as np

from ..common.formats import Json
from .hubs import everyday_sentences, spread_out, strength
from .library import Library

FRAMES_LOOKED_AT = 4096


def examples(library: Library, count: int = 8) -> list[Json]:
    """Each has its `text`, and the `video` and `time` that show it. They are of different videos where they can be."""
    cache, sentences = library.cache, everyday_sentences()
    if not cache.library or len(cache.bank) != len(sentences):
        return []
    rows, frames = spread_out(cache, FRAMES_LOOKED_AT), cache.clips.times.shape[1]
    strengths = strength(np.concatenate(cache.clips.embeddings[rows]), cache.bank, cache.bank)
    first, again, seen = [], [], set()
    for sentence in np.argsort(-strengths.max(0)).tolist():
        clip, frame = divmod(int(strengths[:, sentence].argmax()), frames)
        video, time = library.ids[cache.clips.video[rows[clip]]], float(cache.clips.times[rows[clip], frame])
        if (video, clip) not in seen:
            (again if video in seen else first).append({"text": sentences[sentence], "video": video, "time": time})
        seen |= {video, (video, clip)}
    return (first + again)[:count]
