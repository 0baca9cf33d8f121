from pathlib import Path

import pytest
from support import ffmpeg, plain_video, write_srt

from prvr.common.errors import Unreadable
from prvr.video.subtitles import find_sidecars, read_sidecar, read_tracks

LINES = [(1.0, 2.5, "Tom & Zoë arrive."), (3.0, 4.0, "They sit, and wait.")]
FORMS = {
    "windows.SRT": "\ufeff1\r\n00:00:01,000 --> 00:00:02,500\r\n<i>Tom & Zoë</i>\r\narrive.\r\n\r\n\r\n"
    "2\r\n00:00:03,000 --> 00:00:04,000\r\n{\\an8}They sit, and wait.\r\n\r\n3\r\n00:00:05,000 --> 00:00:06,000\r\n♪",
    "web.vtt": "WEBVTT\n\nNOTE by someone\n\nfirst\n00:01.000 --> 00:02.500 align:start\n"
    "<v Ann>Tom &amp; Zoë arrive.</v>\n\n"
    "second\n00:03.000 --> 00:04.000\nThey sit, and wait.\n",
    "rolling.vtt": "WEBVTT\nKind: captions\n\n00:00:01.000 --> 00:00:02.500\n \n"
    "Tom<00:00:01.200><c> &amp;</c> Zoë arrive.\n\n"
    "00:00:02.500 --> 00:00:02.510\nTom &amp; Zoë arrive.\n \n\n"
    "00:00:03.000 --> 00:00:04.000\nThey sit, and wait.\n",
    "styled.ass": "[Script Info]\nScriptType: v4.00+\n\n[V4+ Styles]\n\n[Events]\n"
    "Format: Layer, Start, End, Style, Name, MarginL, MarginR, MarginV, Effect, Text\n"
    "Dialogue: 0,0:00:03.00,0:00:04.00,Default,,0,0,0,,They sit,\\Nand wait.\n"
    "Comment: 0,0:00:00.00,0:00:01.00,Default,,0,0,0,,a translator's note\n"
    "Dialogue: 0,0:00:01.00,0:00:02.50,Default,,0,0,0,,{\\b1}Tom & Zoë{\\b0} arrive.\n",
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_same_lines(name):
    Path(name).write_bytes(FORMS[name].encode())
    assert read_sidecar(Path(name)) == LINES


@pytest.mark.parametrize(("content", "cause"), [(b"<html>Not found</html>", "no timed lines"), (b"caf\xe9", "UTF-8")])
def test_a_broken_file_says_why(content, cause):
    Path("a.srt").write_bytes(content)
    with pytest.raises(Unreadable, match=cause):
        read_sidecar(Path("a.srt"))


@pytest.mark.parametrize(
    ("name", "codec"), [("a.mkv", "srt"), ("a.mkv", "ass"), ("a.mp4", "mov_text"), ("a.mkv", "webvtt")]
)
def test_tracks_inside_a_file_are_on_its_players_clock(name, codec):
    late = ["-output_ts_offset", 8] * (codec == "srt")
    ffmpeg(
        "-i", plain_video("v.mp4", seconds=5), "-i", write_srt("a.srt", LINES), "-c", "copy", "-c:s", codec, *late, name
    )
    assert read_tracks(Path(name)) == LINES and not read_tracks(Path("v.mp4"))


def test_a_sidecar_goes_to_the_video_whose_name_fits_best():
    names = ["Talk.mp4", "talk.2.mkv", "talk.en.srt", "TALK.MP4.vtt", "talk.2.de.SRT", "talkative.srt", "._talk.srt"]
    for name in names:
        Path(name).touch()
    assert find_sidecars([Path("Talk.mp4")])[Path("Talk.mp4")] == [Path("TALK.MP4.vtt"), Path("talk.en.srt")]
