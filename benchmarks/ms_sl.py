"""MS-SL's step and its scoring at TVR's size, beside a rewriting of its authors' way, both in fp32."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from prvr.cache import open_cache
from prvr.cache.contents import Clips
from prvr.cache.file import write_cache
from prvr.model import Adapter, ModelSpec, Scoring
from prvr.model.matching import Stored
from prvr.model.ms_sl import BINS, MSSL, Stream, bin_means
from prvr.model.own_method import PREFIX, describe_method
from prvr.model.scores import clip_scores
from prvr.model.tensors import snapshot
from prvr.train.recipes.ms_sl import loss_terms

from .inputs import Inputs
from .measure import DEVICE, Row, command, timed
from .scoring import QUERIES, VIDEOS, write_random_cache

BATCH, QUERIES_A_VIDEO, FEATURES, TEXT_FEATURES, FRAMES = 128, 5, 3072, 768, 128
SETTINGS = MSSL.Settings()


def run(inputs: Inputs) -> Iterator[Row]:
    torch.manual_seed(0)
    model = MSSL(SETTINGS, FEATURES, 1, TEXT_FEATURES).to(DEVICE)
    yield _step(model, DEVICE)
    yield _scoring(model, DEVICE)
    if DEVICE != "cpu":  # the commands' rows are about a laptop's memory
        return
    for times in (1, 3):
        cache = inputs.made(f"ms-sl-x{times}.h5", lambda path, times=times: _write_cache(path, times * VIDEOS))
        seconds, memory = command("prvr-eval", "retrieval", "--cache", cache, "--device", "cpu")
        yield Row(f"prvr-eval retrieval of MS-SL, {times * VIDEOS:,} videos", seconds, note=f"{memory:.2f} GB")


def _lengths(count: int) -> list[int]:
    """About TVR's, at a feature every 1.5 s: most videos last 60 to 90 s, and one in a hundred is much longer."""
    random = np.random.default_rng(0)
    return np.where(np.arange(count) % 100 == 0, 100, random.integers(40, 62, count)).tolist()


def _step(model: MSSL, device: str) -> Row:
    videos = [torch.rand(length, FEATURES, device=device) for length in _lengths(BATCH)]
    lengths = np.random.default_rng(0).gamma(6, 2.7, BATCH * QUERIES_A_VIDEO).clip(4, 30).astype(int)
    tokens = [torch.randn(length, TEXT_FEATURES, device=device) for length in lengths]
    query_video = torch.arange(BATCH, device=device).repeat_interleave(QUERIES_A_VIDEO)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-5, fused=True)

    def step(loss: Tensor) -> None:
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    def ours() -> Tensor:
        return sum(loss_terms(model, model.embed_tokens(tokens), *model.views(videos), query_video, 1).values())

    # Their loader pools and pads in other processes, so that is not timed for them.
    batch = [_padded(each) for each in (tokens, [bin_means(video, BINS) for video in videos], videos)]
    model.eval()
    torch.testing.assert_close(ours(), _their_loss(model, *batch, query_video), atol=1e-3, rtol=1e-3)
    model.train()
    times = [
        timed(lambda loss=loss: step(loss()), 3, 1) for loss in (ours, lambda: _their_loss(model, *batch, query_video))
    ]
    return Row(
        f"MS-SL's step, {BATCH} videos and {len(tokens)} queries, {device}", times[0], "the authors' way", times[1]
    )


@torch.no_grad()
def _scoring(model: MSSL, device: str) -> Row:
    queries, bins = (
        F.normalize(torch.randn(QUERIES, SETTINGS.width, device=device)),
        torch.randn(VIDEOS, BINS, SETTINGS.width, device=device),
    )
    frames, real = _padded([torch.randn(length, SETTINGS.width, device=device) for length in _lengths(VIDEOS)])
    stored = Stored(F.normalize(bins, dim=2), more={"norms": bins.norm(dim=2), "detail": frames})
    warm_ups = int(device == "cuda")
    ours = timed(lambda: clip_scores(queries, stored, [model.scorer()]), warm_ups=warm_ups)
    windows, some = _windows(bins), queries[: 1000 if device == "cuda" else 100]  # a batch of theirs is 50 queries
    theirs = timed(lambda: [_their_scores(model, each, windows, frames, real) for each in some.split(50)], 1, warm_ups)
    return Row(
        f"MS-SL's scores, {QUERIES:,} x {VIDEOS:,}, {device}", ours, "the authors' way", theirs * QUERIES / len(some)
    )


def _padded(sequences: list[Tensor]) -> tuple[Tensor, Tensor]:
    rows = pad_sequence([F.normalize(each) for each in sequences], batch_first=True)
    return rows, rows.any(2)


def _their_stream(stream: Stream, rows: Tensor, real: Tensor) -> Tensor:
    """Padding passes through every layer."""
    x = F.relu(stream.project(stream.dropout(stream.input_norm(rows))))
    x = stream.dropout(stream.position_norm(x + stream.positions.weight[: x.shape[1]]))
    q, k, v = (
        layer(x).unflatten(2, (stream.heads, -1)).transpose(1, 2) for layer in (stream.query, stream.key, stream.value)
    )
    weights = stream.dropout((q @ k.mT / q.shape[-1] ** 0.5 - 1e4 * ~real[:, None, None]).softmax(-1))
    return stream.out_norm(x + stream.dropout(stream.out((weights @ v).transpose(1, 2).flatten(2))))


def _windows(bins: Tensor) -> Tensor:
    return torch.cat([F.avg_pool1d(bins.mT, size, 1) for size in range(1, BINS + 1)], 2).mT.contiguous()


def _attend(keys: Tensor, values: Tensor, real: Tensor, key_clips: Tensor) -> Tensor:
    return ((keys @ key_clips[..., None]).mT.masked_fill(~real[:, None], -1e9).softmax(2) @ values)[:, 0]


def _their_loss(model: MSSL, tokens: tuple, bins: tuple, frames: tuple, query_video: Tensor) -> Tensor:
    words = _their_stream(model.tokens, *tokens)
    queries = (model.token_weight(words).masked_fill(~tokens[1][..., None], -1e10).softmax(1) * words).sum(1)
    windows, encoded = _windows(_their_stream(model.bins, *bins)), _their_stream(model.frames, *frames)
    scores, key = (F.normalize(windows, dim=2) @ F.normalize(queries).T).permute(2, 1, 0).max(1)
    dots, rows = (windows @ queries.T).permute(2, 1, 0).max(1).values, torch.arange(len(queries), device=key.device)
    own, key_clips = encoded[query_video], windows[query_video][rows, key[rows, query_video]]
    attended = _attend(model.key(own), model.value(own), frames[1][query_video], key_clips)
    frame_scores, frame_dots = F.normalize(queries) @ F.normalize(attended).T, queries @ attended.T

    def hinge(matrix: Tensor, right: Tensor) -> Tensor:
        hardest = matrix.detach().index_put((rows, right), matrix.new_tensor(999)).argsort(1, descending=True)[:, 1]
        return F.relu(SETTINGS.margin + matrix[rows, hardest] - matrix[rows, right]).mean()

    loss = hinge(scores, query_video) + hinge(frame_scores, rows) + hinge(frame_scores.T, rows)
    loss = loss + 0.02 * F.cross_entropy(dots, query_video)
    loss = loss + 0.04 * (torch.cat([frame_dots, frame_dots.T], 1).logsumexp(1) - frame_dots.diagonal()).mean()
    for video in range(len(windows)):
        mine = query_video == video
        triplet = F.relu(SETTINGS.margin + scores[~mine, video].sort().values[-1] - scores[mine, video].mean())
        loss = loss + (triplet + 0.02 * (dots[:, video].logsumexp(0) - dots[mine, video].logsumexp(0))) / len(windows)
    return loss


def _their_scores(model: MSSL, queries: Tensor, windows: Tensor, frames: Tensor, real: Tensor) -> Tensor:
    scores, key = (F.normalize(windows, dim=2) @ queries.T).permute(2, 1, 0).max(1)
    keys, values, videos = model.key(frames), model.value(frames), torch.arange(len(frames), device=key.device)
    attended = torch.stack([_attend(keys, values, real, windows[videos, each]) for each in key])
    return torch.lerp((F.normalize(attended, dim=2) * queries[:, None]).sum(2), scores, SETTINGS.clip_weight)


def _write_cache(path: Path, videos: int) -> None:
    write_random_cache(plain := path.with_name("plain.h5"), videos)
    cache, width = open_cache(plain), SETTINGS.width
    spec = ModelSpec(scoring=Scoring(pooling="method"), method=describe_method(MSSL, SETTINGS, 8, 8))
    adapter = Adapter(spec, snapshot(MSSL(SETTINGS, 8, 1, 8).state_dict(prefix=PREFIX)))

    def part(rows: np.ndarray) -> Clips:
        clips, real = cache.clips.rows(rows), np.arange(FRAMES) < np.array(_lengths(len(rows)))[:, None]
        detail = torch.randn(len(rows), FRAMES, width).half().numpy() * real[..., None]
        return replace(clips, embeddings=clips.embeddings[..., :width], detail=detail)

    queries = replace(cache.queries, embeddings=cache.queries.embeddings[:, :width])
    write_cache(
        path, replace(cache, adapter=adapter, queries=queries), map(part, np.array_split(np.arange(videos), 20)), videos
    )
