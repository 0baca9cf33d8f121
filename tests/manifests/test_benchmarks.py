import json

import pandas as pd
import pytest
from support import SHARED, write_jsonl

from prvr import UserError
from prvr.prep import prepare

ANNOTATIONS = SHARED / "annotations"


def manifests(name, annotations, **options):
    folder = prepare(name, annotations=annotations, manifest_only=True, **options)
    splits = json.loads((folder / "dataset.json").read_text())["splits"]
    return splits, pd.read_parquet(folder / "videos.parquet"), pd.read_parquet(folder / "queries.parquet")


@pytest.mark.shared
@pytest.mark.parametrize(
    ("name", "folder", "counts"),
    [
        ("tvr", "tvr", {"val": (2179, 10895)}),
        ("activitynet", "activitynet", {"train": (10009, 37421), "val": (4917, 17505)}),
        ("charades", "charades_sta", {"train": (5338, 12408), "val": (1334, 3720)}),
        ("qvhighlights", "qvhighlights", {"train": (7100, 7218), "val": (1519, 1550), "test": (1529, 1542)}),
        ("tacos", "tacos", {"val": (27, 4436)}),
        ("didemo", "didemo", {"val": (1094, 4180)}),
        ("youcook2", "youcook2", {"val": (457, 3492)}),
    ],
)
def test_published_counts(name, folder, counts):
    splits, videos, queries = manifests(name, ANNOTATIONS / folder, splits=list(counts))
    assert {s: ((videos.split == s).sum(), (queries.split == s).sum()) for s in splits} == counts
    assert not any("NOT" in split["protocol"] for split in splits.values())
    assert not queries.text.str.contains(r"^\s|\s$|\s\s|\n").any()
    moments = queries.merge(videos).explode("windows").dropna(subset="windows")
    assert all(0 <= start < end <= limit for (start, end), limit in zip(moments.windows, moments.duration.fillna(30)))


@pytest.mark.shared
def test_charades_quirks():
    _, videos, queries = manifests("charades", ANNOTATIONS / "charades_sta")
    assert {"00607", "50E06", "469E8"} <= set(videos.video_id)
    assert sorted(queries.video_id[queries.windows.map(len) == 0]) == ["AKKWU", "AKKWU", "IOL8Q", "LEOL6"]
    assert queries.text.str.contains("#").sum() == 7


@pytest.mark.shared
def test_qvhighlights_keeps_every_window_and_tvr_its_types():
    assert manifests("qvhighlights", ANNOTATIONS / "qvhighlights")[2].windows.map(len).max() == 25
    types = manifests("tvr", ANNOTATIONS / "tvr")[2].type.value_counts()
    assert types.to_dict() == {"v": 8097, "vt": 1834, "t": 964}


@pytest.mark.shared
def test_the_ms_sl_subset_is_named_as_such(tmp_path):
    captions = json.loads((ANNOTATIONS / "activitynet/val_1.json").read_text())
    ids = (ANNOTATIONS / "activitynet/activitynet_prvr_val_video_ids.txt").read_text().split()
    lines = [f"{v}#enc#{n} {' '.join(text.split())}" for v in ids for n, text in enumerate(captions[v]["sentences"])]
    (tmp_path / "TextData").mkdir()
    (tmp_path / "TextData/activitynetval.caption.txt").write_text("\n".join(lines))
    splits, _, _ = manifests("activitynet", tmp_path / "TextData")
    assert splits["val"]["protocol"] == "ActivityNet Captions val_1, MS-SL subset"


@pytest.mark.shared
def test_a_real_caption_file():
    _, _, queries = manifests("custom", ANNOTATIONS / "prvr_community/charadesdenseval.caption.txt")
    assert len(queries) == 7959 and set(queries.split) == {"val"}


def test_a_benchmark_takes_tvr_style_files_and_says_when_they_are_not_the_published_ones(tmp_path):
    for split in ("train", "val"):
        row = {
            "vid_name": split,
            "desc_id": f"{split}#enc#0",
            "desc": "x",
            "duration": 9,
            "ts": [[1, 2], [4, 5]],
        }
        write_jsonl(tmp_path / f"files/charades_{split}.jsonl", [row])
    splits, _, queries = manifests("charades", tmp_path / "files")
    assert list(queries.query_id) == ["train#enc#0", "val#enc#0"]
    assert "NOT the published 1,334 videos" in splits["val"]["protocol"]


def test_a_file_called_test_is_the_val_split_only_where_that_is_published_as_test(tmp_path):
    file = write_jsonl(tmp_path / "my_test.jsonl", [{"vid_name": "a", "desc": "x", "duration": 9, "ts": [1, 2]}])
    assert list(manifests("charades", file)[0]) == ["val"]
    with pytest.raises(UserError, match="has no val annotations"):
        manifests("tvr", file)


@pytest.mark.shared
def test_tvrs_test_set_has_videos_and_queries_that_name_none():
    splits, videos, queries = manifests("tvr", ANNOTATIONS / "tvr", splits="test")
    assert splits["test"]["protocol"] == "TVR test-public" and set(queries.video_id) == {""}
    assert videos.duration.notna().all() and "107711" in set(queries.query_id)


def test_youcook2s_own_file_holds_both_splits(tmp_path):
    def video(subset):
        return {"subset": subset, "duration": 60, "annotations": [{"id": 0, "segment": [5, 9], "sentence": subset}]}

    database = {"a": video("training"), "b": video("validation"), "c": video("training")}
    (tmp_path / "youcookii_annotations_trainval.json").write_text(json.dumps({"database": database}))
    _, _, queries = manifests("youcook2", tmp_path)
    assert list(zip(queries.video_id, queries.split)) == [("a", "train"), ("c", "train"), ("b", "val")]
    assert list(queries.windows[2][0]) == [5, 9]
