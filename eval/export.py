"""Each query's best videos, as CSV or as a TREC run."""

import csv
import io
from pathlib import Path
from urllib.parse import quote

import numpy as np
import torch

from ..cache.contents import ALL
from ..common.errors import UserError
from ..common.files import write_result
from .gallery import Gallery, Scored, as_gallery
from .ranks import TIE

CSV_HEADER = "query_id,query,rank,video_id,score,relevant"


def top_videos(gallery: Gallery, count: int, rows: np.ndarray | slice = ALL) -> tuple[np.ndarray, np.ndarray]:
    """Scores and videos, each [Q,count], best first. As in the metrics, a query's own video loses ties."""
    own = torch.tensor(gallery.cache.queries.video[rows], device=gallery.device)[:, None]
    scores, videos = gallery.queries[rows, :0], own[:, :0]
    for block in gallery.blocks():
        here = torch.arange(block.videos.start, block.videos.stop, device=gallery.device).expand(len(own), -1)
        new = gallery.video_scores(block, rows, [gallery.scorer])[0] - TIE * (here == own)
        scores, videos = torch.cat([scores, new], 1), torch.cat([videos, here], 1)
        scores, order = scores.topk(min(count, scores.shape[1]))
        videos = videos.gather(1, order)
    return scores.cpu().numpy(), videos.cpu().numpy()


def export_ranking(source: Scored, out: str | Path, top: int = 100) -> list[Path]:
    """Write OUT.csv, or OUT.trec with its judgements in OUT.qrels. Returns the files."""
    gallery, out = as_gallery(source), Path(out)
    if out.suffix not in (".csv", ".trec"):
        raise UserError(f"{out} does not say its format. End it in .csv or .trec.")
    table, spell = gallery.cache.queries.table, as_text if out.suffix == ".csv" else _as_word
    names, ids = list(map(spell, gallery.cache.videos["id"])), list(map(spell, table["id"]))
    ranked = (
        (row, rank, video, score)
        for row, (scores, videos) in enumerate(zip(*top_videos(gallery, top)))
        for rank, (score, video) in enumerate(zip(scores.tolist(), videos.tolist()), 1)
    )
    own = table["video"].tolist()
    if out.suffix == ".csv":
        texts, content = list(map(as_text, table["text"])), io.StringIO()
        rows = ((ids[q], texts[q], rank, names[v], f"{score:.7f}", int(v == own[q])) for q, rank, v, score in ranked)
        csv.writer(content, lineterminator="\n").writerows(rows)
        write_result(out, f"{CSV_HEADER}\n{content.getvalue()}".encode("utf-8-sig"), CSV_HEADER)
        return [out]
    qrels = out.with_suffix(".qrels")
    lines = (f"{ids[q]} Q0 {names[v]} {rank} {score:.7f} prvr\n" for q, rank, v, score in ranked)
    write_result(out, "".join(lines).encode(), " prvr\n")
    # The second column of a judgement is ignored by every tool, so it can mark the file as ours.
    write_result(qrels, "".join(f"{name} prvr {names[v]} 1\n" for name, v in zip(ids, own)).encode(), " prvr ")
    return [out, qrels]


def as_text(cell: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return f"'{cell}" if cell.startswith(("=", "+", "-", "@", "\t", "\r", "'")) else cell


def _as_word(name: str) -> str:
    return "".join(quote(letter) if letter.isspace() or letter == "%" else letter for letter in name)
