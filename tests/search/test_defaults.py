"""What a new library does when nothing is chosen."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import ROOT, SHARED, slow_score, write_video

from prvr.cache import encode, open_cache
from prvr.search import index_folder, open_library
from prvr.search.indexing import SEARCH_BACKBONE

# Model-written sentences in German, Spanish and Chinese, each about the clip at this second of a val reel.
TRANSLATED = {
    ("val000", 17): ["Rennwagen stehen am Start", "coches de carreras en la parrilla de salida", "赛车排在起跑线上"],
    ("val001", 35): ["Seiten einer Modezeitschrift", "las páginas de una revista de moda", "一本时尚杂志的页面"],
    ("val002", 28): [
        "zwei Zeichentrickkinder mit einer Medaille",
        "dos niños de dibujos animados con una medalla",
        "两个卡通小孩和一枚奖牌",
    ],
    ("val003", 9): ["ein Koch rührt Teig in einer Schüssel", "un cocinero bate masa en un bol", "厨师在碗里搅拌面糊"],
}


def test_a_portrait_video_keeps_its_top_and_bottom(backbone, monkeypatch):
    picture, seen, embed = np.zeros((192, 64, 3), np.uint8), [], encode.embed_frames
    picture[:32, :, 0], picture[-32:, :, 2] = 255, 255
    write_video(Path("videos/tall.mp4"), pictures=[picture] * 12)
    monkeypatch.setattr(encode, "embed_frames", lambda model, frames: seen.append(frames) or embed(model, frames))
    index_folder("videos", backbone=backbone)
    assert seen[0][0, 0, 10, 112].argmax() == 0 and seen[0][0, 0, -10, 112].argmax() == 2
    assert seen[0][0, 0, [10, -10], 112].max(1).min() > 200


def test_a_frame_loses_what_it_scores_with_any_sentence(backbone):
    for seed in range(3):
        write_video(Path(f"videos/{seed}.mp4"), frames=16, rate=2, seed=seed)
    index_folder("videos", backbone=backbone)
    library = open_library()
    cache, query = library.cache, library.embed("waves")
    expected = [slow_score(query.numpy(), clip, cache.scoring, cache.bank) for clip in cache.clips.embeddings[:]]
    rows, scores = library.ranker.best(query, 3)
    np.testing.assert_allclose(scores, np.array(expected)[rows] + cache.clips.hubness.mean(), atol=1e-3)
    assert cache.clips.hubness.std() > 0


@pytest.mark.weights
def test_a_released_library_gains_the_better_score_without_encoding(monkeypatch):
    shutil.copy(ROOT / "tests/stored/v1/library.h5", ".")
    before, hits = open_cache("library.h5").clips, open_library().search("colourful waves")
    assert before.hubness is None and open_library().cache.clips.hubness.shape == before.times.shape
    embeddings = before.embeddings[:]
    write_video(Path("videos/new.mp4"))
    index_folder("videos")
    after = open_cache("library.h5")
    assert after.adapter.spec.backbone.startswith("ViT-B-32") and after.clips.hubness is not None
    old_rows = (after.videos["path"] != "new.mp4").to_numpy()[after.clips.video]
    assert (after.clips.embeddings[:][old_rows] == embeddings).all()
    assert [hit.video for hit in open_library().search("colourful waves") if "new" not in hit.video] == [
        hit.video for hit in hits
    ]


@pytest.mark.slow
@pytest.mark.shared
def test_sentences_in_three_languages_find_their_moments(downloaded):
    downloaded(SEARCH_BACKBONE)
    plan = (SHARED / "videos/reels.jsonl").read_text().splitlines()
    Path("plan").write_text("\n".join(line for line in plan if json.loads(line)["video"] in dict(list(TRANSLATED))))
    subprocess.run([sys.executable, SHARED / "make_reels.py", ".", "--plan", "plan"], check=True)
    index_folder("videos", fps=0.25)
    library = open_library()
    for (reel, second), sentences in TRANSLATED.items():
        for sentence in sentences:
            (hit,) = library.search(sentence, 1)
            assert Path(hit.video).stem == reel and hit.start <= second < hit.end < hit.start + 30, sentence
