"""python -m benchmarks.accuracy DATA: what each default gains on the val reels, with paired intervals."""

import argparse
import json
import shutil
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from prvr.cache import build_cache, open_cache
from prvr.eval import Gallery, captions
from prvr.eval.bootstrap import interval, resampled_means
from prvr.eval.metrics import hits
from prvr.prep import prepare
from prvr.search import Library, index_folder, open_library
from prvr.search.ranker import Ranker
from prvr.train import train

from .inputs import Inputs
from .libraries import seeds

PLAIN, SIGLIP = "ViT-B-32", "ViT-B-16-SigLIP2"
Ranked = tuple[str, np.ndarray, np.ndarray]  # a row's name, and each query's rank and video


def searching(inputs: Inputs, reels: Path) -> Iterator[Ranked]:
    queries = [json.loads(line) for line in (reels / "val.jsonl").read_text().splitlines()]
    folder, names = inputs.scratch("val-reels"), np.array([query["vid_name"] for query in queries])
    for name in set(names):
        (folder / f"{name}.mp4").hardlink_to(reels / f"videos/{name}.mp4")
    for backbone, exact in ((PLAIN, True), (PLAIN, False), ("ViT-B-16-SigLIP", False), (SIGLIP, True), (SIGLIP, False)):
        name = backbone + "-exact" * exact
        index_folder(folder, path := inputs.folder / f"reels-{name}.h5", backbone=backbone, exact=exact)
        library = open_library(path)
        vectors, video = [library.embed(query["desc"]) for query in queries], library.cache.clips.video
        stems = np.array([Path(name).stem for name in library.ids])
        rankers = {f"{name}, no hubness": _without_hubness(library.ranker)} if exact else {}
        for label, ranker in (rankers | {name: library.ranker}).items():
            orders = (list(dict.fromkeys(stems[video[ranker.best(vector, len(video))[0]]])) for vector in vectors)
            yield label, np.array([1 + order.index(own) for order, own in zip(orders, names)]), names


def _without_hubness(ranker: Ranker) -> Ranker:
    return Ranker(replace(ranker.cache, clips=replace(ranker.cache.clips, hubness=None)))


def weakness(inputs: Inputs) -> None:
    """How often the first result is marked weak, in libraries that hold only some of the clips."""
    assert inputs.data
    table = pd.read_csv(inputs.data / "videos/msrvtt_480.csv")
    print("\n| Model | Clips in the library | Weak, where the clip is not there | Weak, where it comes first |")
    print("|---|---:|---:|---:|")
    for backbone in (PLAIN, SIGLIP):
        whole = open_cache(seeds(inputs, backbone))
        library = open_library(whole)
        queries, stems = list(map(library.ask, table["sentence"])), whole.videos["id"].map(lambda name: Path(name).stem)
        for size in (30, 240):
            absent, right = [], []
            for first in range(0, len(stems), size):
                rows = slice(*np.searchsorted(whole.clips.video, [first, first + size]))
                some = Library(replace(whole, clips=whole.clips.rows(rows)), library)
                for query, own in zip(queries, table["video_id"]):
                    (hit,) = some.search(query, 1)
                    absent += [hit.weak] * (own not in set(stems[first : first + size]))
                    right += [hit.weak] * (Path(hit.video).stem == own)
            shares = (f"{np.mean(marks):.0%} of {len(marks):,}" for marks in (absent, right))
            print(f"| {' | '.join([backbone, str(size), *shares])} |")


def crowding(inputs: Inputs, reels: Path) -> None:
    """After `searching`. Half the videos get subtitles that have nothing to do with them."""
    queries, folder = (
        [json.loads(line) for line in (reels / "val.jsonl").read_text().splitlines()],
        inputs.folder / "val-reels",
    )
    path = Path(shutil.copy(inputs.folder / f"reels-{SIGLIP}.h5", inputs.scratch("worded")))
    print("\n| Subtitles on half the reels | R@1 of pictures | R@1 of both |\n|---|---:|---:|")
    for name, texts in {
        "TVR's queries": inputs.queries(5000),
        "Captions of other clips": _training_captions(reels),
    }.items():
        lines = iter(np.random.default_rng(0).permutation(texts))
        for video in sorted(folder.glob("*.mp4"))[::2]:
            cues = (f"{n + 1}\n00:00:{3 * n:02},000 --> 00:00:{3 * n + 2:02},800\n{next(lines)}\n" for n in range(14))
            video.with_suffix(".srt").write_text("\n".join(cues))
        index_folder(folder, path)
        library, right = open_library(path), []
        for each in queries:
            query = library.ask(each["desc"])
            firsts = (library.search(query, 1, tracks=tracks)[0] for tracks in ("pictures", "both"))
            right.append([Path(hit.video).stem == each["vid_name"] for hit in firsts])
        print(f"| {name} | {' | '.join(f'{100 * share:.1f}' for share in np.mean(right, 0))} |", flush=True)


def _training_captions(reels: Path) -> list[str]:
    return [json.loads(line)["desc"] for line in (reels / "train.jsonl").read_text().splitlines()]


def training(inputs: Inputs, reels: Path) -> Iterator[Ranked]:
    for backbone in (PLAIN, SIGLIP):
        folder = inputs.folder / f"reels-{backbone}"
        shards = prepare("custom", folder, videos=reels / "videos", annotations=reels, frames=8, backbone=backbone)
        models = {backbone: build_cache(folder / "plain.h5", shards=shards, backbone=backbone)}
        if backbone == PLAIN:
            run = train(shards, folder / "paper", preset="paper", epochs=3, batch_size=10)
            models[f"{backbone}, the paper's recipe"] = build_cache(run / "val.h5", run=run)
        run = train(shards, folder / "defaults", backbone=backbone)
        models[f"{backbone}, trained"] = build_cache(run / "val.h5", run=run)
        for name, cache in models.items():
            yield name, Gallery(cache).ranks, cache.queries.video
            yield f"{name}, bank", Gallery(cache, rerank="bank").ranks, cache.queries.video


def on_features(inputs: Inputs) -> Iterator[Ranked]:
    """After `training`, on whose shards and beside whose runs it is."""
    folder = inputs.folder / f"reels-{PLAIN}"
    plain, trained = (
        build_cache(folder / name, shards=folder / "custom", split=split)
        for name, split in {"plain.h5": "val", "train.h5": "train"}.items()
    )
    run = train(out=folder / "ms-sl", recipe="ms-sl", cache=trained, val_cache=plain)
    for name, cache in {PLAIN: plain, "MS-SL on its features": build_cache(run / "val.h5", run=run)}.items():
        yield name, Gallery(cache).ranks, cache.queries.video


def captioning(inputs: Inputs, reels: Path) -> None:
    folder = inputs.folder / "reels-captions"
    shards = prepare("custom", folder, videos=reels / "videos", annotations=reels, jitter=1)
    caches = [build_cache(folder / f"{split}.h5", shards=shards, split=split) for split in ("train", "val")]
    run = train(out=folder / "head", recipe="captions", cache=caches[0], val_cache=caches[1])
    print(f"\n{captions(caches[1], run).tables[0].markdown()}")


def show(rows: Iterator[Ranked]) -> None:
    print("\n| Model | R@1 | SumR | R@1 over the first row, 95% | SumR over it |\n|---|---:|---:|---|---|")
    first = None
    for name, ranks, video in rows:
        each = hits(ranks)[:, [0, -1]]
        first = each if first is None else first
        bounds = interval(resampled_means(each - first, video))
        gains = [
            f"{gain:+.1f} ({low:+.1f} to {high:+.1f})" for gain, (low, high) in zip((each - first).mean(0), bounds)
        ]
        print(f"| {' | '.join([name, *(f'{mean:.1f}' for mean in each.mean(0)), *gains])} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the tests' real data (docs/development.md)")
    parser.add_argument("--work", type=Path, default=Path("build/bench"), help="where inputs are made and kept")
    options = parser.parse_args()
    inputs = Inputs(options.work.resolve(), options.data)
    make = [sys.executable, options.data / "make_reels.py"]
    reels = inputs.made("reels", lambda path: subprocess.run([*make, path], check=True))
    show(searching(inputs, reels))
    crowding(inputs, reels)
    weakness(inputs)
    show(training(inputs, reels))
    show(on_features(inputs))
    captioning(inputs, reels)
