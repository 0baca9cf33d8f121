"""Run a dense captioning head over a cache's videos."""

from pathlib import Path

import numpy as np
import torch
from torch.nn import functional as F

from ..cache.build import CacheOrPath
from ..cache.contents import Cache
from ..cache.provenance import describe_model
from ..common.console import progress
from ..common.errors import UserError
from ..common.files import write_result
from ..common.settings import checked
from ..model.dense_captions import FORMAT, FRAMES, CaptionHead, CaptionSpec
from ..model.device import pick_device
from ..model.run_folder import BEST
from ..model.tensors import load_tensors
from ..video.fingerprints import among
from .fitness import fit_to_score
from .official import activitynet
from .tables import Result
from .truth import Truth

VIDEOS_A_BATCH = 64


def resampled(cache: Cache, videos: np.ndarray) -> torch.Tensor:
    """[V,FRAMES,D] of unit length. Each part of a video is the mean of its frames, or else the nearest frame."""

    def one(video: int) -> torch.Tensor:
        rows = cache.clips.of_video(video)
        times, frames = cache.clips.times[rows][cache.clips.real(rows)], torch.from_numpy(cache.clips.features(video))
        places = times * FRAMES / cache.videos["duration"].iat[video]
        sums = torch.zeros(FRAMES, frames.shape[1]).index_add_(
            0, torch.tensor(places).long().clamp(0, FRAMES - 1), frames
        )
        nearest = abs(places - np.arange(0.5, FRAMES)[:, None]).argmin(1)
        return torch.where(sums.any(1, keepdim=True), sums, frames[nearest])

    return F.normalize(torch.stack(list(map(one, videos.tolist()))), dim=2)


@torch.no_grad()
def predict(head: CaptionHead, cache: Cache) -> activitynet.Answers:
    """For each video, as many of its most confident events as the counter says, in the order of their starts."""
    answers, durations, videos = [], cache.videos["duration"].to_numpy(), np.arange(len(cache.videos))
    with progress("Captioning", len(videos)) as advance:
        for some in np.split(videos, range(VIDEOS_A_BATCH, len(videos), VIDEOS_A_BATCH)):
            content, (*_, guess) = head.eval()(resampled(cache, some).to(head.words.device))
            spans, counts = guess.spans.clamp(0, 1), 1 + guess.counter[:, 1:].argmax(1, keepdim=True)
            kept = guess.confidence.argsort(1, descending=True).argsort(1) < counts
            sentences = iter(head.caption(head.subjects(content, guess.events, spans)[kept]))
            seconds = (spans.cpu().numpy() * durations[some, None, None]).round(2)
            for times, chosen in zip(seconds, kept.cpu().numpy()):
                answers.append(sorted(activitynet.Event(*span, next(sentences)) for span in times[chosen].tolist()))  # pyright: ignore
            advance(len(some))
    return answers


def captions(
    cache: CacheOrPath, head: str | Path, out: str | Path | None = None, device: str | None = None, meteor: bool = True
) -> Result:
    """Score a head's events, if the cache's queries have moments, and with `out` write them as ActivityNet's file."""
    cache, path = fit_to_score(cache), Path(head) / BEST if Path(head).is_dir() else Path(head)
    if not path.is_file():
        raise UserError(f"{head} holds no trained head. Make one with prvr-train --recipe captions.")
    header, tensors = load_tensors(FORMAT, path.read_bytes(), path)
    if (header["features"], header["width"]) != (cache.about.fingerprints["model"], cache.clips.embeddings.shape[2]):
        raise UserError(
            f"{head} was trained on the features of {header['features_of']}, and {cache.path} has those of "
            f"{describe_model(cache)}. Build the cache with the head's model."
        )
    origin, seen = header["origin"], sum(among(cache.contents or [], header["videos"].split()))
    if seen and cache.data.split != "train" and cache.data.dataset != origin["dataset"]:
        raise UserError(f"{head} was trained on {seen:,} of the videos in {cache.path}. Take them out of that split.")
    model = CaptionHead(checked(CaptionSpec, header["spec"], path), header["words"], header["width"])
    model.load_state_dict({name: torch.tensor(tensor) for name, tensor in tensors.items()})
    answers, truth = predict(model.to(pick_device(device)), cache), Truth.of_cache(cache)
    if out:
        write_result(Path(out), activitynet.submission_text(answers, truth).encode(), activitynet.SIGNATURE)
    result = activitynet.metrics(answers, truth, meteor=meteor) if truth.has_moments else Result({})
    picked = origin.get("picked_on") == cache.data.dataset and cache.data.split == "val"
    name = f"{head}, epoch {origin['epoch']} of {origin['epochs']}" + ", picked on this split" * picked
    return Result(result | {"head": name + f", trained on {seen:,} of these videos" * bool(seen)}, *result.tables)
