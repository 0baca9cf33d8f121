"""The page in Chromium, on a desktop and on a phone."""

import csv
import re
from pathlib import Path
from urllib.parse import urlencode

import av
import opentimelineio as otio
import pytest
from PIL import Image
from playwright.sync_api import expect
from serving import SCREENS, chromium, serving, tab
from support import moving_picture, write_video

from prvr.search import index_folder

HOSTILE = "=<img src=x onerror=alert(1)>"
PLAYING = "() => { const v = document.querySelector('video'); return v.videoWidth && v.played.length }"
NOW = "() => document.querySelector('video').currentTime"
expect.set_options(timeout=20_000)


@pytest.fixture(scope="module")
def site(tmp_path_factory, backbone):
    home = tmp_path_factory.mktemp("site")
    write_video(home / f"videos/trip/{HOSTILE}.mp4", frames=200, rate=2, seed=1)
    write_video(home / "videos/trip/old.avi", frames=120, codec="mpeg4")
    write_video(home / "videos/short/blink.mp4", frames=2, seed=2)
    write_video(home / "videos/short/moved.mp4", seed=3)
    for seed in range(10, 60):
        write_video(home / f"videos/many/{seed}.mp4", frames=6, seed=seed)
    (home / "videos/broken.mp4").write_text("no")
    # A random model's pictures differ by less than int8 rounds, so only an exact library finds one by itself.
    index_folder(home / "videos", home / "library.h5", backbone=backbone, exact=True)
    (home / "videos/short/moved.mp4").unlink()
    with serving(home) as client:
        yield client, home / "videos"


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(params=SCREENS)
def page(request, browser, site):
    with tab(browser, site[0], request.param) as page:
        yield page
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def visit(page, **address):
    page.goto(f"/?{urlencode(address)}")
    return page.locator("#results li")


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def saved(page, name):
    with page.expect_download() as download:
        button(page, name).click()
    download.value.save_as(download.value.suggested_filename)
    return Path(download.value.suggested_filename)


def test_the_first_screen_leads_to_results_and_back(page):
    expect(page.get_by_role("heading", level=1)).to_have_text("Find a moment in 54 videos")
    expect(page.locator("#notes")).to_contain_text("1 video unreadable")
    sentence = page.locator("#examples .text").first.inner_text()
    page.locator("#examples button").first.click()
    expect(page).to_have_title(sentence)
    expect(page.locator("#results li").first).to_be_visible()
    page.get_by_text("How to read the results").dispatch_event("click")
    expect(page.locator("#help")).to_contain_text("The curve is that score")
    page.go_back()
    expect(page.locator("#results li")).to_have_count(0)
    expect(page.locator("#start")).to_be_visible(), expect(page).to_have_title("prvr search")


def test_text_stays_text_and_keys_move_between_results(page):
    page.keyboard.type(HOSTILE), page.keyboard.press("Enter")
    expect(page.locator("#status")).to_contain_text(f"“{HOSTILE}”")
    page.keyboard.press("ArrowDown"), page.keyboard.press("ArrowRight")
    expect(page.locator("#results .open").nth(1)).to_be_focused()
    press = "new KeyboardEvent('keydown', { key: 'ArrowLeft', altKey: true, cancelable: true })"
    assert page.evaluate(f"document.dispatchEvent({press})"), "Alt and an arrow are the browser's"
    page.keyboard.press("Enter")
    expect(page.locator("dialog")).to_be_visible()
    page.go_back()
    expect(page.locator("dialog")).to_be_hidden(), expect(page.locator("#results .open").nth(1)).to_be_focused()
    page.keyboard.press("/")
    expect(page.get_by_role("searchbox")).to_be_focused()


def test_scrolling_brings_every_result_once(page, site):
    cards, every = visit(page, q="waves"), site[0].get("/api/search?q=waves&top=1000").json()["results"]
    expect(cards).to_have_count(24)
    for count in range(48, len(every) + 24, 24):
        page.locator("#more").scroll_into_view_if_needed()
        expect(cards).to_have_count(min(count, len(every)))
    assert len(every) > 48 and cards.locator("b").all_inner_texts() == [Path(hit["video"]).name for hit in every]


def test_cards_show_the_whole_picture_the_folder_and_what_is_amiss(page, site):
    cards = visit(page, q="waves", under=site[1] / "short")
    blink, moved = cards.filter(has_text="blink"), cards.filter(has_text="moved.mp4").first
    expect(blink.locator(".when")).to_have_text(re.compile(r"0:00\.(\d+)\W0:00\.(?!\1$)\d+"))
    expect(blink.locator(".folder")).to_have_text("short")
    expect(blink.locator("img")).to_have_js_property("naturalWidth", 96)
    expect(blink.locator("img")).to_have_css("object-fit", "contain")
    expect(moved).to_contain_text("Moved or unmounted")
    moved.locator(".open").click()
    expect(page.locator("#state")).to_contain_text("This file has moved")


def test_weak_results_and_unread_queries_are_said_to_be(page, site):
    asked = {"q": "un chien saute dans la piscine", "under": str(site[1] / "trip/old.avi")}
    assert all(hit["weak"] for hit in site[0].get("/api/search", params=asked).json()["results"])
    expect(visit(page, **asked).first).to_contain_text("Weak match")
    expect(page.locator("#notes")).to_contain_text(re.compile("does not look English.*Nothing matches this well"))


def test_asking_by_a_picture_by_a_moment_and_in_a_folder(page):
    Image.fromarray(moving_picture(101, seed=1)).save("a.png"), Path("a.txt").write_text("words")
    page.locator("#picture").set_input_files("a.txt")
    expect(page.locator("#notes")).to_contain_text("is not a JPEG")
    page.locator("#picture").set_input_files("a.png")
    first = page.locator("#results li").first
    expect(first).to_contain_text(HOSTILE), expect(page.locator("#sample")).to_be_visible()
    first.get_by_role("button", name="Similar").click()
    expect(page.locator("#status")).to_contain_text(f"like {HOSTILE}.mp4 at")
    page.locator("#results .folder", has_text="many").first.click()
    expect(page.locator("#under")).to_have_text("Only in many"), expect(first).to_be_visible()
    assert set(page.locator("#results .folder").all_inner_texts()) == {"many"}
    page.locator("#under").click()
    expect(page.locator("#status")).to_contain_text("among 54 videos")


def test_the_player_seeks_by_its_curve_and_saves_and_links_a_clip(page, site):
    video = site[1] / f"trip/{HOSTILE}.mp4"
    hits = site[0].get("/api/search", params={"q": "waves", "under": str(video)}).json()["results"]
    late = max(hits, key=lambda hit: hit["start"])
    visit(page, q="waves", under=video).nth(hits.index(late)).locator(".open").click()
    page.wait_for_function(PLAYING)
    assert page.evaluate("document.querySelector('video').played.start(0)") == pytest.approx(late["start"], abs=0.3)
    page.evaluate("document.querySelector('video').pause()")
    page.locator("#others button").nth(1).click()
    assert page.evaluate(NOW) == pytest.approx(hits[1]["start"], abs=0.01)
    assert len(page.locator("#track polyline").get_attribute("points").split()) > 100

    for edge, time in (("From", "0:10"), ("To", "20")):
        page.get_by_label(edge, exact=True).fill(time), page.keyboard.press("Enter")
    box = page.locator("#track svg").bounding_box()
    page.locator("#track svg").click(position={"x": 0.75 * box["width"], "y": 20})
    assert page.evaluate(NOW) == pytest.approx(75, abs=1)
    page.get_by_label("Move the clip's end").hover(), page.mouse.down()
    page.mouse.move(box["x"] + 0.3 * box["width"], box["y"] + 20), page.mouse.up()
    page.get_by_label("Move the clip's start").press("ArrowRight")
    with av.open(saved(page, "Save clip")) as clip:
        assert clip.duration / 1e6 == pytest.approx(19.5, abs=1)
        assert abs(next(clip.decode(video=0)).to_ndarray(format="rgb24") - 1.0 * moving_picture(21, 1)).mean() < 6
    assert page.evaluate("document.querySelector('dialog').scrollWidth <= document.querySelector('dialog').clientWidth")

    button(page, "Copy link").click()
    expect(page.locator("#done")).to_have_text("The link is copied.")
    page.goto(page.evaluate("navigator.clipboard.readText()"))
    page.wait_for_function(PLAYING)
    assert page.evaluate("document.querySelector('video').played.start(0)") == pytest.approx(10.5, abs=0.3)
    button(page, "Close").click()
    expect(page.locator("#results li").first).to_be_visible(), expect(page).to_have_url(re.compile(r"\?q=waves$"))


def test_chosen_moments_last_through_searches_and_are_exported(page, site):
    wanted = []
    for q, name in ((HOSTILE, "old.avi"), ("waves", f"{HOSTILE}.mp4")):
        asked = {"q": q, "under": str(site[1] / "trip" / name)}
        visit(page, **asked).first.get_by_role("checkbox").check()
        wanted.append(site[0].get("/api/search", params=asked).json()["results"][0])
    expect(page.locator("#tray b")).to_have_text("2 moments chosen")
    rows = list(csv.DictReader(saved(page, "Export CSV").read_text("utf-8-sig").splitlines()))
    assert [(row["video"], float(row["start"])) for row in rows] == [(hit["video"], hit["start"]) for hit in wanted]
    assert [row["text"] for row in rows] == [f"'{HOSTILE}", "waves"]
    clips = otio.adapters.read_from_file(str(saved(page, "Export timeline"))).find_clips()
    assert [clip.source_range.start_time.to_seconds() for clip in clips] == pytest.approx(
        [h["start"] for h in wanted], abs=0.26
    )
    button(page, "Clear").click()
    expect(page.locator("#tray")).to_be_hidden(), expect(page.get_by_role("checkbox").first).not_to_be_checked()


def test_a_conversion_shows_and_never_plays_once_the_player_is_closed(page, site):
    held = []
    page.route("**/piece?*", lambda route: held.append(route))
    visit(page, q="waves", under=site[1] / "trip/old.avi").first.locator(".open").click()
    expect(page.locator("#state")).to_contain_text("Converting")
    page.keyboard.press("Escape")
    expect(page).not_to_have_url(re.compile("play="))
    held[0].continue_(), page.wait_for_timeout(1000)
    assert page.evaluate("(v => v.paused && !v.readyState)(document.querySelector('video'))") and len(held) == 1


def test_new_videos_appear_and_a_stopped_server_is_not_blamed_on_the_file(browser, backbone):
    write_video(Path("videos/a.avi"), codec="mpeg4"), index_folder("videos", backbone=backbone)
    with serving(Path()) as client, tab(browser, client, "desktop") as desktop, tab(browser, client, "phone") as phone:
        expect(phone.get_by_role("heading", level=1)).to_contain_text("in 1 video")
        write_video(Path("videos/b.mp4"), seed=1), index_folder("videos")
        for page in (desktop, phone):
            expect(page.get_by_role("heading", level=1)).to_contain_text("in 2 videos")
            expect(visit(page, q="waves").first).to_be_visible()
        client.stop()
        for page in (desktop, phone):
            page.locator("#results .open").first.click()
            expect(page.locator("#state")).to_contain_text("The server has stopped")
