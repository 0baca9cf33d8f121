"""Other people's files, the benchmarks' official metrics, and our own submissions."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support import SHARED, command, result_of, slow_scores, write_frames, write_jsonl

from prvr import UserError
from prvr.cache import build_cache
from prvr.eval import Gallery, compare, export_ranking, moments, predictions, retrieval, submission
from prvr.prep import prepare

RETRIEVAL = ["R@1", "R@5", "R@10", "SumR", "MdR", "MnR", "intervals"]


@pytest.mark.shared
def test_qvhighlights_evaluator_is_reproduced(capsys):
    shards = prepare("qvhighlights", annotations=SHARED / "annotations/qvhighlights", splits="val", manifest_only=True)
    file = SHARED / "predictions/qvhighlights_val.jsonl"
    official = json.loads(file.with_suffix(".metrics.json").read_text())
    result = result_of(f"prvr-eval predictions {file} --shards {shards}", capsys)
    assert {name: result[name] for name in [*official, *official["brief"]]} == official | official["brief"]
    Path("shuffled.jsonl").write_text("\n".join(file.read_text().splitlines()[::-1]))
    first, second = compare([file, "shuffled.jsonl"], shards)["rows"]
    assert round(first["mAP"], 2) == 32.2 and second["difference_intervals"]["mAP"] == pytest.approx([0, 0])


def slow_tvr(answers, queries):
    """A prediction at a time, by the rules of TVR's evaluator."""

    def right(prediction, query, iou):
        (start, end), (first, last) = np.float32(prediction[1:3]), np.float32(query["ts"])
        hull = max(end, last) - min(start, first)
        return (max(0, min(end, last) - max(start, first)) / hull if hull else 0) >= iou

    figures = {}
    for task in ("VCMR", "SVMR", "VR"):
        listed = {item["desc_id"]: item["predictions"][:100] for item in answers[task]}
        for kind in ("", "v", "t", "vt"):
            for iou in [None] if task == "VR" else [0.5, 0.7]:
                for k in (1, 5, 10, 100):
                    found = []
                    for query in (query for query in queries if kind in ("", query["type"])):
                        own, some = answers["video2idx"][query["vid_name"]], listed[query["desc_id"]]
                        some = [each for each in some if task != "SVMR" or each[0] == own][:k]
                        found.append(any(each[0] == own and (iou is None or right(each, query, iou)) for each in some))
                    name = "-".join(filter(None, [kind, iou and str(iou), f"r{k}"]))
                    figures.setdefault(task + "_by_type" * bool(kind), {})[name] = round(np.mean(found) * 100, 2)
    return figures


def assert_as_the_twin(result, answers, queries):
    for name, figures in slow_tvr(answers, queries).items():
        assert {key: value for key, value in result[name].items() if key != "desc_type_ratio"} == figures, name


@settings(max_examples=8, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.integers(0, 999))
def test_tvr_metrics_agree_with_a_slow_twin(seed):
    random = np.random.default_rng(seed)

    def span():  # in tenths, so that many overlaps lie on a threshold
        start = random.integers(0, 6)
        return [start / 10, (start + random.integers(1, 11)) / 10]

    def listed(task):
        videos = random.permutation(12) if task == "VR" else random.integers(12, size=random.integers(1, 130))
        return [[100 + int(video), *span(), random.random()] for video in videos[: random.integers(1, 130)]]

    queries = [
        {
            "vid_name": f"v{n % 12}",
            "desc_id": n,
            "desc": "x",
            "duration": 9,
            "ts": span(),
            "type": ["v", "t", "vt"][n % 3],
        }
        for n in range(40)
    ]
    answers = {
        task: [{"desc_id": n, "predictions": listed(task)} for n in range(39, -1, -1)]
        for task in ("VCMR", "SVMR", "VR")
    }
    answers["video2idx"] = {f"v{n}": 100 + n for n in range(20)}
    Path("tvr.json").write_text(json.dumps(answers))
    shards = prepare("tvr", annotations=write_jsonl(Path("val.jsonl"), queries), manifest_only=True)
    assert_as_the_twin(predictions("tvr.json", shards), answers, queries)


@pytest.fixture
def cache(shards, backbone):
    return build_cache(shards=shards, backbone=backbone)


def matrix(cache, name="scores.npz", **changes):
    """In an order of its own, and with MS-SL's spelling of the queries."""
    queries = [name.replace("#", "#enc#") for name in cache.queries.table["id"]]
    scores = slow_scores(cache)[::-1, ::-1]
    arrays = {"scores": scores, "query_ids": queries[::-1], "video_ids": list(cache.videos["id"])[::-1]}
    np.savez(name, **{key: changes.get(key, lambda same: same)(array) for key, array in arrays.items()})
    return name


def test_a_matrix_and_a_trec_run_score_as_their_cache_and_are_rows_of_compare(cache, shards, capsys):
    files, ours = [matrix(cache), export_ranking(cache, "run.trec")[0]], retrieval(cache)
    for file in files:
        theirs = result_of(f"prvr-eval predictions {file} --shards {shards}", capsys)
        assert [theirs[name] for name in RETRIEVAL] == [ours[name] for name in RETRIEVAL]
    rows = result_of("prvr-eval compare feats.h5 scores.npz Theirs=run.trec", capsys)["rows"]
    assert [(row["label"], np.round(row["difference_intervals"]["SumR"], 9).tolist()) for row in rows[1:]] == [
        ("scores", [0, 0]),
        ("Theirs", [0, 0]),
    ]
    assert "--shards" in command("prvr-eval compare scores.npz run.trec")


def test_ties_count_against_a_query_and_a_short_list_leaves_the_mean_unknown(cache, shards):
    assert predictions(matrix(cache, scores=np.zeros_like), shards)["MnR"] == 5
    result = predictions(export_ranking(cache, "run.trec", top=1)[0], shards)
    assert result["R@5"] == retrieval(cache)["R@1"] and result["MnR"] is None and "after 1 videos" in result["notes"][0]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"video_ids": lambda ids: ["new", *ids[1:]]},
            r"(?s)1 videos are not in custom val:\n  new\n.*missing:\n  v14",
        ),
        ({"query_ids": lambda ids: [ids[1], *ids[1:]]}, "1 queries come more than once"),
        ({"query_ids": lambda ids: ids[1:], "scores": lambda rows: rows[1:]}, "1 queries of custom val are missing"),
        ({"scores": np.transpose}, "a row of numbers for each query"),
        ({"scores": lambda rows: rows * np.nan}, "NaN"),
        ({"video_ids": lambda ids: np.array(ids, object)}, "not of objects"),
    ],
)
def test_bad_ids_and_scores_are_errors(cache, shards, changes, message):
    with pytest.raises(UserError, match=message):
        predictions(matrix(cache, **changes), shards)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.trec", "", "QUERY Q0 VIDEO"),
        ("a.trec", "a,b,c\n", "QUERY Q0 VIDEO"),
        ("a.npz", "text", "np.savez"),
        ("a.json", "{}", "neither"),
        ("a.jsonl", "", "neither"),
        ("a.jsonl", '{"qid": 1, "pred_relevant_windows": []}\n7', "are not in custom val"),
        ("a.json", '{"video2idx": {}, "VR": [{}]}', "desc_id"),
    ],
)
def test_other_files_get_one_sentence(shards, name, content, message):
    Path(name).write_text(content)
    assert message in command(f"prvr-eval predictions {name} --shards", shards)


def test_a_video_that_a_run_lists_twice_is_an_error(cache, shards):
    run = export_ranking(cache, "run.trec")[0]
    run.write_text(run.read_text() + run.read_text().splitlines()[0])
    assert "twice" in command("prvr-eval predictions run.trec --shards", shards)


def test_our_tvr_submission_scores_as_our_analyses_and_the_test_set_gets_one_too(backbone, capsys):
    folder, names = Path("data/tvr/annotations"), [f"clip_{number}" for number in range(7)]
    for number, name in enumerate(names):
        write_frames(Path("data/tvr/videos", name), 24, seed=number)
    queries = [
        {"vid_name": names[n % 4], "desc_id": n, "desc": f"q{n}", "duration": 8, "ts": [n % 5, n % 5 + 3]}
        | {"type": ["v", "t", "vt"][n % 3]}
        for n in range(12)
    ]
    write_jsonl(folder / "tvr_val_release.jsonl", queries)
    write_jsonl(folder / "tvr_test_public_release.jsonl", [{"desc": f"t{n}", "desc_id": 50 + n} for n in range(2)])
    (folder / "tvr_video2dur_idx.json").write_text(json.dumps({"test_public": {name: [8, 0] for name in names[4:]}}))
    assert command("prvr-prep tvr --split val --split test --frames 8") == 0
    result = result_of(f"prvr-eval submission --shards shards/tvr --backbone {backbone}", capsys)
    assert_as_the_twin(result, json.loads(Path("tvr_val_submission.json").read_text()), queries)
    ours, again = moments("feats.h5"), predictions("tvr_val_submission.json", "shards/tvr")
    assert result["VR"]["r1"] == round(retrieval("feats.h5")["R@1"], 2) and again["VCMR"] == result["VCMR"]
    assert result["VCMR"]["0.5-r5"] == round(ours["corpus"]["0.5"]["R@5"], 2) > 0
    assert result["SVMR"]["0.5-r5"] == round(ours["within_video"]["0.5"]["R@5"], 2)
    assert compare(["feats.h5", "tvr_val_submission.json"])["rows"][1]["differences"]["SumR"] == 0

    test = f"--cache test.h5 --split test --shards shards/tvr --backbone {backbone}"
    assert command(f"prvr-eval submission {test}") == command(f"prvr-eval submission {test}") == 0
    blind = json.loads(Path("tvr_test_submission.json").read_text())
    assert list(blind) == ["video2idx", "VCMR", "VR"] and list(blind["video2idx"]) == names[4:]
    assert [(item["desc_id"], len(item["predictions"])) for item in blind["VCMR"]] == [(50, 3), (51, 3)]
    assert "organisers" in command(f"prvr-eval retrieval {test}")


def test_our_qvhighlights_submission_is_perfect_for_a_model_that_is(backbone):
    for number in range(2):
        write_frames(Path("videos", f"v{number}"), 48, seed=number)
    rows = [
        {"qid": n, "query": f"q{n}", "vid": f"v{n}", "duration": 16, "relevant_windows": [[4 * n, 4 * n + 4]]}
        | {"relevant_clip_ids": [2 * n, 2 * n + 1], "saliency_scores": [[4, 2, 4], [4, 2, 4]]}
        for n in range(2)
    ]
    shards = prepare("qvhighlights", annotations=write_jsonl(Path("val.jsonl"), rows), videos="videos", frames=8)
    cache = build_cache(shards=shards, backbone=backbone)
    frames = np.ones((2, 8, 32), np.float16)
    frames[0, :2], frames[1, 2:4] = cache.queries.embeddings
    perfect = Gallery(replace(cache, clips=replace(cache.clips, embeddings=frames)))
    result = submission(perfect)
    assert [result[name] for name in ("MR-full-mAP", "HL-min-Fair-mAP", "HL-min-VeryGood-Hit1")] == [100] * 3
    assert (result["HL-min-VeryGood-mAP"], result["MR-long-mAP"]) == (66.67, None)
    line = json.loads(Path(result["files"][0]).read_text().splitlines()[1])
    assert (line["qid"], line["pred_relevant_windows"][0][:2], len(line["pred_saliency_scores"])) == (1, [4, 8], 8)
    assert predictions(result["files"][0], shards)["brief"] == result["brief"]
    assert compare([cache, result["files"][0]])["rows"][1]["mAP"] == 100
