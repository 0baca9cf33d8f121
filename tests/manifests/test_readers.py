import contextlib
import json
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support import write_csv, write_jsonl

from prvr import UserError
from prvr.manifests.manifest import build_manifest
from prvr.manifests.readers import read_annotations
from prvr.manifests.splits import read_custom


def read(name, text):
    Path(name).write_text(text, encoding="utf-8", newline="")
    return [(each.video_id, each.text, each.windows) for each in read_annotations(Path(name))]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", 'video,text,start,end\n00607,"a dog, running",1.5,65.5\n'),
        ("a.CSV", "\ufeffVideo ID;Caption;Start;End\r\n00607;a dog, running;1,5;65,5\r\n;;;\r\n"),
        ("a.tsv", "My captions\n\nend\tstart\ttext\tvideo\tnotes\n\n1:05.5\t0:01.5\ta dog, running\t00607\n"),
        (
            "a.csv",
            'sep=,\n"video", "text", "start", "end",,\n00607, "a dog, running", 00:00:01.5, 00:01:05.5,,',
        ),
        ("a.jsonl", '\n{"vid_name": "00607", "desc": "a dog, running", "ts": [1.5, 65.5]}\r\n\n'),
        ("a.jsonl", '{"vid": "00607", "query": "a dog, running", "relevant_windows": [[1.5, 65.5]]}'),
        ("a.json", '[{"video": "00607", "text": "a dog, running", "start": "1.5", "end": "1:05.5"}]'),
        ("a.json", '{"00607": {"sentences": ["a dog, running"], "timestamps": [[1.5, 65.5]]}}'),
        ("a.txt", "00607 1.5 65.5##a dog, running\n"),
    ],
)
def test_every_form_gives_the_same_record(name, text):
    assert read(name, text) == [("00607", "a dog, running", [[1.5, 65.5]])]


def test_whole_numbers_with_a_point_are_the_same_ids():
    assert read("a.jsonl", '{"video": 7.0, "text": "x"}') == [("7", "x", [])]


def test_caption_lines_keep_hashes_and_dots():
    assert read("a.caption.txt", "a_6.0#enc#0 room #2 ## here\n") == [("a_6.0", "room #2 ## here", [])]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", "video,text\na,ok\nb, \n", "line 3: the query is empty"),
        ("a.csv", 'video,text\na,"two\nlines"\nb,a dog, running\n', "line 4: more cells"),
        ("a.csv", 'video,text\na,"open\nb,swallowed\n', "line 2: unexpected end"),
        ("a.csv", 'video,text,start,end\na,x,"1,234",2000\n', "line 2: the time '1,234' is ambiguous"),
        ("a.csv", "video,text,start,end\na,x,1,\n", "both a start and an end"),
        ("a.csv", "video,text,start,end\na,x,1,nan\n", "'nan' is not a time"),
        ("a.csv", "video,text,split\na,x,holdout\n", "not a split"),
        ("a.csv", "a,a dog\n", "no header row"),
        ("a.csv", "video,text\n", "no queries"),
        ("a.jsonl", '{"video": "a", "text": "x"}\n{"video": ', "line 2: not valid JSON"),
        ("a.jsonl", '{"video": "a", "text": "x", "ts": [1, 2, 3]}', "not a moment"),
        ("a.jsonl", json.dumps({"video": "a", "text": "x" * 10_001}), "over 10,000 characters"),
        ("a.jsonl", '{"desc": "x", "desc_id": 1}', "no video is named"),
        ("a.txt", "a#enc#0\n", "line 1: the query is empty"),
        ("a.xlsx", "", "not a workbook"),
        ("a.ods", "", "Save it as one of"),
    ],
    ids=lambda value: value[:30],
)
def test_bad_input_names_the_place_and_the_cause(name, text, message):
    with pytest.raises(UserError, match=f"{name}.*{message}"):
        read(name, text)


PIECES = [
    "video,text,start,end\n",
    "video\ttext\tts\tfps\tduration\n",
    '{"video":',
    '"text":',
    '"ts":',
    "##",
    "#enc#",
    "\\ud800",
    "1e999",
    "null",
    "true",
]


@settings(max_examples=400, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.sampled_from(["a.csv", "a.jsonl", "a.json", "a.txt"]),
    st.lists(st.sampled_from([*PIECES, *'[]{}",;:\n\r\t \0a1.-²'])).map("".join),
)
def test_any_text_gives_a_manifest_or_a_clear_error(name, text):
    Path(name).write_text(text, encoding="utf-8")
    with contextlib.suppress(UserError):
        manifest = build_manifest(read_custom(Path(name))[0])
        assert manifest.queries.text.str.len().min() > 0


def test_moments_are_repaired_and_counted_and_no_query_is_lost():
    moments = [[8, 12], [5, 3], [[0, 1], [11, 12], [-1, 2]], []]
    rows = [{"video": "a", "text": " x\n 🐕 ", "duration": 10, "ts": ts} for ts in moments]
    manifest = build_manifest(read_custom(write_jsonl(Path("val.jsonl"), rows))[0])
    assert list(manifest.queries.windows) == [[[8, 10]], [], [[0, 1], [0, 2]], []]
    assert set(manifest.queries.text) == {"x 🐕"}
    counts = {label.split(":")[0]: count for label, count in manifest.summary()}
    assert (counts["moments clipped to their video"], counts["moments dropped"]) == (2, 2)
    assert counts["queries without a moment"] == 2


def splits_of(location):
    return {record.video_id: record.split for record in read_custom(Path(location))[0]}


def test_about_a_tenth_is_held_out_whatever_the_order_of_the_rows():
    rows = [(f"v{number}", "x") for number in range(1000)]
    first = splits_of(write_csv(Path("retrieval.csv"), rows, ["video", "text"]))
    assert 80 < list(first.values()).count("val") < 120
    assert splits_of(write_csv(Path("train.csv"), rows[::-1], ["video", "text"])) == first
    assert splits_of(write_csv(Path("some.csv"), rows[:300], ["video", "text"])).items() <= first.items()


def test_splits_come_from_file_names_and_a_lone_test_is_val():
    for name in ("my_train", "Test"):
        write_csv(Path(f"files/{name}.csv"), [(name, "x")], ["video", "text"])
    assert splits_of("files") == {"my_train": "train", "Test": "val"}
    write_csv(Path("files/train_2.csv"), [("b", "x")], ["video", "text"])
    with pytest.raises(UserError, match=r"(?s)my_train.csv.*train_2.csv"):
        splits_of("files")


def test_a_video_in_train_and_val_is_refused():
    write_csv(Path("a.csv"), [("a", "x", "", "", "train"), ("a", "y", "", "", "Validation")])
    with pytest.raises(UserError, match=r"line 3.*also in train.*line 2"):
        build_manifest(read_custom(Path("a.csv"))[0])


def test_files_and_lines_past_the_limits_are_refused():
    with Path("huge.jsonl").open("wb") as file:
        file.truncate(10**10)
    with pytest.raises(UserError, match="over 256 MB"):
        read_annotations(Path("huge.jsonl"))
    with pytest.raises(UserError, match="line 2: over 1,000,000 characters"):
        read("a.csv", "video,text\n" + "," * 10**6 + "x")
