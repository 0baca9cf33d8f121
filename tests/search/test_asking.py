import csv
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import SHARED, command, moving_picture, result_of, write_video

from prvr.search import index_folder, open_library
from prvr.search.queries import is_foreign


@pytest.fixture
def library(backbone):
    for seed, name in enumerate(["a/x.mp4", "a@b/x.mp4", "ab/y.mp4"]):
        write_video(Path("v", name), frames=32, rate=1, seed=seed, options={"crf": "5"})
    index_folder("v", backbone=backbone)
    return open_library()


def test_a_picture_finds_its_frame_however_it_was_saved(library, capsys):
    picture = Image.fromarray(moving_picture(20, seed=1))
    turned = Image.Exif()
    turned[0x0112] = 6
    picture.rotate(90, expand=True).save("phone.JPG", quality=98, exif=turned)
    picture.convert("RGBA").save("alpha.png"), picture.save("a.webp", lossless=True), picture.save("no-suffix", "BMP")
    for name in ("phone.JPG", "alpha.png", "a.webp", "no-suffix"):
        best = result_of(f"prvr-search query --image {name}", capsys)["results"][0]
        assert (best["video"], best["peak"], best["weak"]) == (str(Path("v/a@b/x.mp4").resolve()), 20, False), name
        assert best["score"] == pytest.approx(1, abs=0.01)
    assert library.search(image=Path("alpha.png").read_bytes()) == library.search(image="alpha.png")


def test_more_like_this_finds_the_scene_elsewhere_and_not_itself(library, capsys):
    write_video(
        Path("v/edit.mp4"), rate=1, pictures=[moving_picture(n, 1) for n in range(12, 28)], options={"crf": "5"}
    )
    index_folder("v")
    results = result_of("prvr-search query --like v/a@b/x.mp4@0:20", capsys)["results"]
    assert (Path(results[0]["video"]).name, results[0]["peak"]) == ("edit.mp4", 8)
    assert not any("a@b" in each["video"] and each["start"] <= 20 <= each["end"] for each in results)


def test_under_takes_a_folder_or_a_video_but_not_the_start_of_a_name(library):
    everywhere = library.search("waves", 100)
    for place in ("v/a", "v/a/", "v/a/x.mp4", Path("v/a").resolve()):
        assert library.search("waves", 100, under=place) == [hit for hit in everywhere if "/v/a/" in hit.video] != []


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("waves --under v/none", "has no video under v/none"),
        ("waves --like v/a/x.mp4@1", "Ask by one of these"),
        ("--top 3", "Ask by one of these"),
        ("--like v/a/x.mp4", "needs a video and a time"),
        ("--like v/a/x.mp4@soon", "is not a time"),
        ("--like v/a/x.mp4@1:00", "a time up to 32.0 s"),
        ("--like other.mp4@1", "is not in library.h5"),
        ("--image none.jpg", "none.jpg cannot be used: No such file"),
        ("--image v/a/x.mp4", "is not a JPEG"),
    ],
)
def test_a_bad_question_is_explained(library, options, cause):
    assert cause in command(f"prvr-search query {options}")


def test_a_cut_or_foreign_query_is_said_to_be(library, capsys):
    assert not result_of("prvr-search query", capsys, "a dog jumps into a pool")["notes"]
    assert "Only the first" in result_of("prvr-search query", capsys, "a dog " * 100)["notes"][0]
    library.search("un chien saute dans la piscine")
    assert "does not look English" in capsys.readouterr().err
    assert all(map(is_foreign, ["犬", "собака", "Rennwagen stehen am Start"]))
    assert not any(map(is_foreign, ["ukulele", "crème brûlée", "a dog 🐕 at 12:30", "IMG 2024 07"]))


@pytest.mark.weights
@pytest.mark.shared
def test_captions_of_clips_that_are_not_there_are_marked_weak_more_often(capsys):
    with (SHARED / "videos/msrvtt_480.csv").open() as file:
        rows = list(csv.DictReader(file))[:120]
    Path("v").mkdir()
    for row in rows[:30]:
        shutil.copy(SHARED / f"videos/msrvtt/{row['video_id']}.mp4", "v")
    index_folder("v", backbone="ViT-B-32", fps=0.1)
    library = open_library()
    firsts = [library.search(row["sentence"], 1)[0] for row in rows]
    right = [hit.weak for hit, row in zip(firsts, rows) if Path(hit.video).stem == row["video_id"]]
    assert np.mean(right) < 0.35 and np.mean([hit.weak for hit in firsts[30:]]) > 0.55
    assert command("prvr-search query", "a walrus asleep on an ice floe") == 0
    said = capsys.readouterr()
    assert "Nothing matches this well" in said.err and said.out.count("weak") == 10
