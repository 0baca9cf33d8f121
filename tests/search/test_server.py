import asyncio
import io
import time
from pathlib import Path

import av
import httpx
import opentimelineio as otio
import pytest
from PIL import Image
from serving import serving
from support import moving_picture, plain_video, write_video

from prvr.search import index_folder
from prvr.search.web import media
from prvr.search.web.app import make_app
from prvr.search.web.guard import is_own_name
from prvr.video import pieces, still


@pytest.fixture(scope="module")
def site(tmp_path_factory, backbone):
    home = tmp_path_factory.mktemp("site")
    write_video(home / "videos/new.mp4", frames=400, rate=1, seed=1)
    write_video(home / "videos/old.avi", frames=120, codec="mpeg4")
    (home / "videos/secret.txt").write_text("secret")
    index_folder(home / "videos", home / "library.h5", backbone=backbone)
    with serving(home) as client:
        yield client, home / "videos"


def test_the_endpoint_follows_the_library(site):
    client, videos = site
    answer = client.get("/api/search", params={"q": "waves", "top": 4}).json()
    assert len(answer["results"]) == 4
    assert (
        client.get("/api/search", params={"q": "waves", "top": 2, "skip": 2}).json()["results"] == answer["results"][2:]
    )
    for bad in ({"q": " "}, {}, {"q": "a", "top": 0}, {"q": "a", "top": 1001}, {"q": "a", "image": "b"}):
        assert client.get("/api/search", params=bad).status_code == 400
    write_video(videos / "late.mp4", seed=3), index_folder(videos, videos.parent / "library.h5")
    assert client.get("/api/search", params={"q": "waves"}).json()["videos"] == answer["videos"] + 1


def test_only_indexed_files_are_served_and_only_under_its_own_name(site):
    client, videos = site
    video = {"video": str(videos / "old.avi"), "time": 3, "start": 0, "end": 1, "number": 0}
    assert client.get("/video", params=video, headers={"Range": "bytes=0-3"}).content == b"RIFF"
    assert Image.open(io.BytesIO(client.get("/thumbnail", params=video).content)).size == (96, 64)
    assert av.open(io.BytesIO(client.get("/preview", params=video).content)).duration == 1e6
    for other in (videos / "secret.txt", videos / "old.avi/../secret.txt", videos.parent / "library.h5"):
        for path in ("/video", "/thumbnail", "/preview", "/clip", "/piece", "/api/playing"):
            assert client.get(path, params=video | {"video": str(other)}).status_code == 404
        assert client.post("/api/export?format=otio", json=[video | {"video": str(other)}]).status_code == 400
    assert client.get("/..%2Fcli.py").status_code == 404
    for headers in ({"Host": "other.example"}, {"Host": "127.0.0.1.other.example"}, {"Sec-Fetch-Site": "cross-site"}):
        assert client.get("/video", params=video, headers=headers).status_code == 403
    assert is_own_name("192.0.2.7", "0.0.0.0") and not is_own_name("other.example", "0.0.0.0")


def test_a_picture_is_uploaded_within_a_limit_and_never_read_from_this_machine(site):
    client, videos = site
    Image.fromarray(moving_picture(20, seed=1)).save("a.png")
    picture = Path("a.png").read_bytes()
    answer = client.post("/api/search", params={"under": str(videos / "new.mp4")}, content=picture).json()
    assert answer["results"][0]["score"] > 0.99
    assert client.get("/api/search", params={"image": answer["image"]}).json()["results"][0] == answer["results"][0]
    assert client.get("/api/search", params={"image": str(Path("a.png").resolve())}).status_code == 400
    for headers in ({"Origin": "http://127.0.0.1:1"}, {"Origin": "null"}, {"Host": "other.example"}):
        assert client.post("/api/search", content=picture, headers=headers).status_code == 403
    assert client.post("/api/search", content=iter([picture, bytes(still.MAX_BYTES)])).status_code == 413
    playlist = f"ffconcat version 1.0\nfile '{videos / 'new.mp4'}'\n"
    for content in (playlist.encode(), b"", picture[:60]):
        assert "is not a JPEG" in client.post("/api/search", content=content).json()["detail"]


def in_process(*requests):
    async def ask():
        transport = httpx.ASGITransport(make_app(Path("library.h5")))
        async with httpx.AsyncClient(transport=transport, base_url="http://localhost") as client:
            return [await asyncio.gather(*(client.request(**each) for each in some)) for some in requests]

    return asyncio.run(ask())


def test_conversions_run_a_few_at_a_time_and_the_last_are_kept(backbone, monkeypatch):
    video = write_video(Path("videos/a.mp4"), frames=200, rate=1).resolve()
    index_folder("videos", backbone=backbone)
    running, most, made = [], [], []

    def convert(file, number, duration):
        running.append(number), most.append(len(running)), made.append(number)
        time.sleep(0.02)
        running.remove(number)
        return bytes(1000)

    def piece(number):
        return {"method": "GET", "url": "/piece", "params": {"video": str(video), "number": number}}

    monkeypatch.setattr(pieces, "convert_piece", convert), monkeypatch.setattr(media, "KEPT_BYTES", 10_000)
    many, *_ = in_process([piece(number // 2) for number in range(50)], [piece(24)], [piece(0)])
    assert {each.status_code for each in many} == {200} and max(most) == media.AT_ONCE
    assert sorted(made[:25]) == list(range(25)) and made[25:] == [0]


def test_a_timeline_counts_from_a_cameras_timecode(backbone):
    video = plain_video("videos/cam 1.mov", "red", 4, "-r", 25, "-timecode", "01:00:00:00").resolve()
    index_folder("videos", backbone=backbone)
    moments = [{"video": str(video), "start": 1, "end": 2.4}]
    ((answer,),) = in_process([{"method": "POST", "url": "/api/export?format=otio", "json": moments}])
    (clip,) = otio.adapters.read_from_string(answer.text).find_clips()
    assert (clip.source_range.start_time.to_timecode(), clip.source_range.duration.value) == ("01:00:01:00", 35)
    assert clip.media_reference.target_url.endswith("cam%201.mov") and clip.available_range().contains(
        clip.source_range
    )
