"""Annotations as people really have them, through prvr-prep."""

import datetime
import json
import re
from pathlib import Path

import openpyxl
import pandas as pd
import pytest
from support import SHARED, command, write_jsonl, write_video

from prvr.prep import Dataset


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    """Each is 10 s long."""
    folder = tmp_path_factory.mktemp("videos")
    for seed, name in enumerate(["a", "b", "c", "x/1", "y/1"]):
        write_video(folder / f"{name}.mp4", frames=50, rate=5, seed=seed)
    return folder


@pytest.fixture
def prep(videos):
    def run(name, text=None):
        """The queries as (video, text, moments), or the error."""
        if text:
            Path(name).write_text(text)
        if error := command(f"prvr-prep custom --frames 10 --jitter 1 --annotations {name} --videos", videos):
            return error
        table = pd.read_parquet("shards/custom/queries.parquet")
        return [(v, t, [list(each) for each in w]) for v, t, w in zip(table.video_id, table.text, table.windows)]

    return run


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("File Name,Caption,Start Time (s),End Time (s),Set", "a,a dog,1,3,val"),
        (
            "videoId,narration,start_timestamp,stop_timestamp,start_frame,stop_frame",
            "a,a dog,00:00:01.00,00:00:03.00,5,15",
        ),
        ("video,text,startTime [ms],endTime [ms]", "a,a dog,1000,3000"),
        ("video,text,start_frame,end_frame,fps", "a,a dog,5,15,5"),
        ("video,text,From,To", "a,a dog,0:01,0:03"),
        ("video,text,In,Out,FPS", "a,a dog,00:00:01:00,00:00:03:00,25"),
        ("video,text,ts", 'a,a dog,"[1, 3]"'),
        ("video,text,ts", 'a,a dog,"[[1.0, 3.0]]"'),
        ("video,text,Time", "a,a dog,0:01 - 0:03"),
        ("video,text,start,end", "a,a dog,1s,0m3s"),
        ("video,text,start,duration", "a,a dog,1,2"),
        ("video,text,start,end,duration", "a,a dog,1,3,2"),
        ("video,text,start,end,duration", "a,a dog,1,3,2.5"),
        ("video,text,desc,start,end", "a,a dog,shot on a phone,1,3"),
        ("video,text,start,end,fps,Set,From", "a,a dog,1,3,30,7,Ann"),
    ],
)
def test_each_spelling_gives_the_same_query(prep, header, row):
    assert prep("a.csv", f"{header}\n{row}\n") == [("a", "a dog", [[1, 3]])]


def test_it_says_which_column_it_took_for_what_and_which_it_left(prep, capsys):
    prep("a.csv", "File Name,Caption,Start (ms),End (ms),Set,Rating\na,a dog,1000,3000,train,5\nb,a cat,0,900,val,4\n")
    said = capsys.readouterr().err
    assert "'File Name' as the video, 'Caption' as the text, 'Start (ms)' as the start in ms" in said
    assert "'Set' as the split. Left out: 'Rating'." in said
    assert list(Dataset("shards/custom").split("train").videos.video_id) == ["a"]


def test_a_path_wins_over_a_name(prep):
    rows = prep("val.csv", "file,path,caption\n1.mp4,x/1.mp4,a dog\n1.mp4,y/1.mp4,a cat\n")
    assert rows == [("x/1.mp4", "a dog", []), ("y/1.mp4", "a cat", [])]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("video,caption,description\na,a dog,shot on a phone", "both 'caption' and 'description' could be the text"),
        ("video,text,start,end\na,x,1000,3000\nb,y,4000,9000", "2 of 2 moments lie outside.*milliseconds"),
        ("video,text,set\na,x,train\nb,y,holdout\nc,z,holdout", "line 3: 'holdout' is not a split"),
        ("video;text;start_ms;end_ms\na;x;500;1.500", "line 2: the time '1.500' is ambiguous"),
        ("video,text,start,end\na,x,0,3000\nb,y,0,9000", "milliseconds"),
        ("video,text,start,end\na,x,30,90\nb,y,120,270", "frame numbers"),
        ("video,text,start,end\na,x,00:02:00,00:05:00", "minutes and seconds for hours and minutes"),
        ("video,text,start,end\na,x,00:00:01:12,00:00:03:00", "line 2.*needs the frame rate"),
        ("video,text,start_frame,end_frame\na,x,5,15", "line 2.*needs the frame rate"),
        ('video,text,split\na,"Go he says,val\nb,a cat,val\nc,a screen of 40",val', "line 2: a quote opens here"),
    ],
)
def test_what_has_two_readings_or_does_not_fit_is_a_question(prep, text, message):
    assert re.search(f"a.csv.*{message}", prep("a.csv", text))
    assert not list(Path("shards/custom").glob("*.tar"))


def test_repairs_are_counted_once_durations_are_known(prep, capsys):
    rows = prep("val.csv", "video,text,start,end\na,one,1,3\na,two,2,4\nb,three,8,12\nc,four,11,12\n")
    assert [windows for _, _, windows in rows] == [[[1, 3]], [[2, 4]], [[8, 10]], []]
    said = " ".join(capsys.readouterr().err.split())
    assert "moments clipped to their video 1" in said and "reversed, empty or outside 1" in said


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("val.json", '{"a": {"fps": 5, "num_frames": 50, "timestamps": [[5, 15], [20, 30]], "sentences": ["x", "y"]}}'),
        ("val.csv", "video,text,start,end,fps\na,x,5,15,5\na,y,20,30,5\n"),
    ],
)
def test_frame_numbers_beside_a_frame_rate_are_converted_and_counted(prep, name, text, capsys):
    assert prep(name, text) == [("a", "x", [[1, 3]]), ("a", "y", [[4, 6]])]
    assert "moments converted from frames 2" in " ".join(capsys.readouterr().err.split())


def test_quotes_in_a_tsv_are_text_unless_they_enclose_a_cell(prep):
    text = 'video\ttext\na\t"Go, he says\nb\t"Hi" she says\nc\ta screen of 40"\nx/1\t"two\nlines, ""quoted"""\n'
    assert [row[1] for row in prep("val.tsv", text)] == [
        '"Go, he says',
        '"Hi" she says',
        'a screen of 40"',
        'two lines, "quoted"',
    ]
    assert len(prep("val.tsv", 'video\ttext\na\t"Go\nb\tcat\nc\t40"\nx/1\ty\n')) == 4


def test_a_workbook_with_a_title_typed_times_and_a_sheet_a_split(prep):
    sheets = {
        "Train": [["My captions"], [], ["Video", "Text", "Start", "End"], ["a", "NA", datetime.time(0, 0, 1), 3.5]],
        "Notes": [["ask Ann"]],
        "val": [["video", "text", "start", "end"], ["b", 1984, datetime.timedelta(seconds=2), "4s"], []],
    }
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        list(map(book.create_sheet(name).append, rows))
    book.save("a.xlsx")
    assert prep("a.xlsx") == [("a", "NA", [[1, 3.5]]), ("b", "1984", [[2, 4]])]


def test_a_workbook_with_only_a_header_is_not_said_to_lack_one():
    pd.DataFrame(columns=["video", "text"]).to_excel("a.xlsx", index=False)
    assert "a.xlsx holds no queries" in command("prvr-prep custom --annotations a.xlsx --manifest-only")


@pytest.mark.parametrize("options", ["--videos hub", "--annotations hub", "--videos hub --annotations hub"])
def test_hugging_faces_layout(options):
    for seed, name in enumerate(["train/0001", "train/0002", "test/0001"]):
        write_video(Path(f"hub/{name}.mp4"), seed=seed)
    write_jsonl(Path("hub/train/metadata.jsonl"), [{"file_name": f"000{n}.mp4", "text": "x"} for n in (1, 2)])
    pd.DataFrame({"file_name": ["0001.mp4"], "text": ["y"]}).to_parquet("hub/test/metadata.parquet")
    assert command(f"prvr-prep custom --frames 2 {options}") == 0
    videos = pd.read_parquet("shards/custom/videos.parquet")
    assert dict(zip(videos.video_id, videos.split)) == {
        "train/0001.mp4": "train",
        "train/0002.mp4": "train",
        "test/0001.mp4": "val",
    }


def test_didemos_times_are_segments(prep):
    item = {
        "video": "a.mp4",
        "description": "x",
        "annotation_id": 7,
        "num_segments": 2,
        "times": [[0, 1], [1, 1], [1, 1]],
    }
    assert prep("val.json", json.dumps([item])) == [("a.mp4", "x", [[5, 10]])]


@pytest.mark.shared
@pytest.mark.parametrize(
    ("file", "moments", "longest"), [("didemo/val_data.json", 4180, 30), ("tacos/val.json", 4436, 1000)]
)
def test_real_files_keep_their_moments(file, moments, longest):
    assert command("prvr-prep custom --manifest-only --annotations", SHARED / "annotations" / file) == 0
    windows = pd.read_parquet("shards/custom/queries.parquet").windows.explode().dropna()
    assert len(windows) == moments and max(end for _, end in windows) <= longest
