import gzip
import json
from pathlib import Path

import numpy as np
import pytest
from support import SHARED, command, result_of, write_jsonl, write_srt

from prvr.cache import encode, open_cache
from prvr.cache.contents import ALL
from prvr.eval import Gallery
from prvr.model.sentences import SENTENCE_MODEL
from prvr.prep import Dataset, prepare


def subtitles(numbers, folder="subs"):
    """Each video says its own number, as its queries do. Video 12 says so much that it takes several clips."""
    for number in numbers:
        lines = [(2 * n / 3, 2 * n / 3 + 0.5, f"wave {number} part {n}") for n in range(1 + number % 3)]
        write_srt(
            f"{folder}/v{number}.en.srt",
            lines + [(3.5, 3.6, f"so it is, {'x' * n}") for n in range(150)] * (number == 12),
        )
    return folder


@pytest.fixture
def words(raw, sentences):
    """Options for words alone, on a dataset whose videos were never seen."""
    prepare("custom", annotations=raw["annotations"], subtitles=subtitles(range(14)), manifest_only=True)
    return f"--shards shards/custom --tracks words --sentences {sentences}"


def test_every_analysis_works_on_words_alone_with_no_videos(words, capsys):
    result = result_of(f"prvr-eval retrieval {words}", capsys)
    assert result["tracks"] == "words" and "timed text" in result["model"] and not Path("feats.h5").exists()
    gallery = Gallery("feats.h5", tracks="words")
    assert (gallery.ranks == np.where(gallery.cache.queries.video == 4, 5, 1)).all()  # the last video has no words
    Path("shards").rename("elsewhere")
    names = ["grounding", "moments", "frames", "transitions", "sweep", "breakdown", "ranking", "report"]
    for name in [*names, "submission --format tvr", "submission --format qvhighlights", "retrieval --rerank bank"]:
        assert result_of(f"prvr-eval {name} --tracks words", capsys)["tracks"] == "words"
    assert command("prvr-eval compare feats.words.h5") == 0
    assert command("prvr-eval figure feats.words.h5 --query", "wave 11 part 2") == 0


def test_tvrs_file_gives_what_sidecars_do_and_a_broken_one_costs_only_itself(words, raw, capsys):
    lines = Dataset("shards/custom", manifest_only=True).table("lines")
    rows = [
        {"vid_name": name, "sub": own.drop(columns="video_id").to_dict("records")}
        for name, own in lines.groupby("video_id")
    ]
    text = write_jsonl(Path("a.jsonl"), [{"vid_name": "v14", "sub": [{"text": "no times"}]}, *rows[::-1]]).read_bytes()
    Path("a.jsonl.gz").write_bytes(gzip.compress(text)), Path("subs/v14.srt").write_bytes(b"\xff")
    for source, named in (("a.jsonl.gz", "a.jsonl.gz, line 1"), ("subs", "v14.srt: it is not UTF-8")):
        prepare("custom", name="b", annotations=raw["annotations"], subtitles=source, manifest_only=True)
        assert named in capsys.readouterr().err and Dataset("shards/b", True).table("lines").equals(lines)
    line = f"prvr-prep custom --manifest-only --annotations {raw['annotations']} --subtitles"
    assert "has no subtitles for any" in command(line, subtitles([99], "others"))


def test_both_adds_words_at_the_training_splits_weight_and_new_words_encode_no_frame(
    raw, backbone, sentences, capsys, monkeypatch
):
    prepare("custom", **raw)
    pictures = result_of(f"prvr-eval retrieval --shards shards/custom --backbone {backbone}", capsys)
    assert pictures["tracks"] == "pictures" and "--subtitles" in command("prvr-eval retrieval --tracks both")
    prepare("custom", **raw, subtitles=subtitles(range(14)))
    both = result_of(f"prvr-eval retrieval --tracks both --sentences {sentences}", capsys)
    assert both["tracks"] == "both" and "chosen on train" in both["score"] and both["SumR"] > pictures["SumR"]
    assert result_of("prvr-eval retrieval --tracks both --weight 0", capsys)["SumR"] == pictures["SumR"]
    with_words, without = (result_of(f"prvr-eval grounding {how}", capsys) for how in ("--tracks both --weight 9", ""))
    assert with_words["corpus"]["R@5"] > without["corpus"]["R@5"]

    seen, said, mixed = (
        (gallery := Gallery("feats.h5", **how))
        .video_scores(next(gallery.blocks()), ALL, [gallery.scorer])[0]
        .numpy(force=True)
        for how in ({}, {"tracks": "words"}, {"tracks": "both", "weight": 0.5})
    )
    gain = np.pad(said[:, :4] - said[:, :4].mean(1, keepdims=True), ((0, 0), (0, 1)))
    np.testing.assert_allclose(mixed, seen + 0.5 * gain, atol=2e-3)

    monkeypatch.setattr(encode, "embed_frames", None)
    prepare("custom", **raw, subtitles=subtitles(range(15))), prepare("custom", **raw)
    assert result_of("prvr-eval retrieval --tracks both", capsys)["score"] == both["score"]
    assert result_of("prvr-eval retrieval --tracks words", capsys)["R@1"] == 100
    assert "wave 14 part 2" in open_cache("feats.words.h5").lines["text"].tolist()


@pytest.mark.shared
@pytest.mark.slow
def test_captions_find_qvhighlights_clips(on_the_hub, capsys):
    on_the_hub(SENTENCE_MODEL)
    rows = (SHARED / "annotations/qvhighlights/highlight_val_release.jsonl").read_text().splitlines()[::15]
    write_jsonl(Path("a/highlight_val_release.jsonl"), map(json.loads, rows))
    text = SHARED / "timed_text/qvhighlights_val.jsonl.gz"
    prepare("qvhighlights", annotations="a", splits="val", subtitles=text, manifest_only=True)
    assert result_of("prvr-eval retrieval --shards shards/qvhighlights --tracks words", capsys)["R@1"] > 55
    assert result_of("prvr-eval submission --tracks words", capsys)["MR-full-R1@0.5"] > 30
