import os
import re
import shutil
import subprocess
from pathlib import Path

import httpx
import pytest
from playwright.sync_api import expect, sync_playwright
from support import BIN, ffmpeg, lacking, write_video

from prvr.search import index_folder
from prvr.search.server import is_own_name

HOSTILE = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def site(tmp_path_factory, backbone):
    home = tmp_path_factory.mktemp("site")
    write_video(home / f"videos/{HOSTILE}.mp4", frames=180, seed=1)
    write_video(home / "videos/old.avi", frames=120, codec="mpeg4")
    (home / "videos/secret.txt").write_text("secret")
    index_folder(home / "videos", home / "library.h5", backbone=backbone)
    with subprocess.Popen(
        [BIN / "prvr-search", "serve", "--port", "0"], cwd=home, stderr=subprocess.PIPE, text=True
    ) as server:
        url = re.search(r"http://127\.0\.0\.1:\d+", server.stderr.readline())[0]
        with httpx.Client(base_url=url, timeout=30, trust_env=False) as client:
            yield client, home / "videos"
        server.terminate()


def test_the_endpoint_follows_the_library(site):
    client, videos = site
    answer = client.get("/api/search", params={"q": "waves", "top": 2}).json()
    assert len(answer["results"]) == 2 and answer["videos"] == 2
    assert client.get("/api/search", params={"q": " "}).status_code == 400
    write_video(videos / "late.mp4", seed=3), index_folder(videos, videos.parent / "library.h5")
    assert client.get("/api/search", params={"q": "waves"}).json()["videos"] == 3


def test_only_indexed_files_are_served_and_only_under_its_own_name(site):
    client, videos = site
    video = {"video": str(videos / "old.avi"), "time": 3}
    assert client.get("/video", params=video, headers={"Range": "bytes=0-3"}).content == b"RIFF"
    assert client.get("/thumbnail", params=video).content.startswith(b"\xff\xd8")
    for other in (videos / "secret.txt", videos / "old.avi/../secret.txt", videos.parent / "library.h5"):
        for path in ("/video", "/thumbnail", "/preview"):
            assert client.get(path, params={"video": str(other), "time": 0, "start": 0, "end": 1}).status_code == 404
    assert client.get("/..%2Fserver.py").status_code == 404
    for headers in ({"Host": "other.example"}, {"Host": "127.0.0.1.other.example"}, {"Sec-Fetch-Site": "cross-site"}):
        assert client.get("/video", params=video, headers=headers).status_code == 403
    assert is_own_name("192.0.2.7", "0.0.0.0") and not is_own_name("other.example", "0.0.0.0")


def test_the_page_in_a_browser(site):
    client, _ = site
    ffmpeg("-version")
    program = shutil.which(os.environ.get("PRVR_TEST_BROWSER", "chromium")) or lacking("Chromium is not installed")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program) as browser:
        page, problems, requests = browser.new_page(viewport={"width": 360, "height": 700}), [], []
        page.on("dialog", problems.append), page.on("pageerror", problems.append), page.on("request", requests.append)
        page.goto(str(client.base_url))
        page.keyboard.type(HOSTILE), page.keyboard.press("Enter")
        expect(page.get_by_role("status")).to_contain_text(f"“{HOSTILE}”")
        page.wait_for_function("() => document.querySelector('li img').naturalWidth == 224")
        assert page.evaluate("document.documentElement.scrollWidth") <= 360

        page.keyboard.press("ArrowDown"), page.keyboard.press("ArrowRight")
        expect(page.locator("li button").nth(1)).to_be_focused()
        page.keyboard.press("Enter")
        expect(page.locator("dialog")).to_be_visible()
        page.keyboard.press("Escape")

        hits = client.get("/api/search", params={"q": HOSTILE, "top": 24}).json()["results"]
        late = max((hit for hit in hits if Path(hit["video"]).stem == HOSTILE), key=lambda hit: hit["start"])
        playing = "() => { const v = document.querySelector('video'); return v.videoWidth && v.played.length }"
        page.locator("li button").nth(hits.index(late)).click()
        page.wait_for_function(playing)
        assert page.evaluate("document.querySelector('video').played.start(0)") == pytest.approx(late["start"], abs=0.3)
        page.keyboard.press("Escape")
        page.locator("li button", has_text="old.avi").first.click()
        expect(page.locator("#playing")).to_contain_text("converted preview")
        page.wait_for_function(playing)
    assert late["start"] > 5 and not problems
    assert all(request.url.startswith((str(client.base_url), "data:")) for request in requests)
