"""A library over the months: long recordings, growth, several folders, and forgetting."""

import shutil
import sys
import zlib
from pathlib import Path

import numpy as np
import psutil
import pytest
from support import command, result_of, write_video

from prvr import UserError
from prvr.cache import encode, open_cache
from prvr.common import console
from prvr.search import forget, index_folder, library_info, open_library, ranker, shortlist, writer
from prvr.video import stretches


def names(path="library.h5"):
    return [str(Path(name).relative_to(Path.cwd())) for name in open_cache(path).videos["id"]]


def film(*paths, frames=32):
    for path in paths:
        write_video(Path(path), frames=frames, rate=2, seed=zlib.crc32(path.encode()), options={"g": "4"})


@pytest.fixture
def encoded(monkeypatch):
    sizes, embed = [], encode.embed_frames
    monkeypatch.setattr(encode, "embed_frames", lambda model, x: sizes.append(len(x) / 8) or embed(model, x))  # windows
    return sizes


def test_a_long_recording_is_searched_meanwhile_and_resumes_within_itself(backbone, encoded, monkeypatch, capsys):
    film("v/long.mp4", frames=320)
    index_folder("v", "whole.h5", backbone=backbone)
    encoded.clear(), capsys.readouterr()
    monkeypatch.setattr(stretches, "FRAMES_A_STRETCH", 32), monkeypatch.setattr(console, "LOG_EVERY_SECONDS", -1)
    publish = writer.LibraryWriter.publish_if_due

    def interrupted(self, files):
        self.due = 0
        publish(self, files)
        if len(encoded) == 2:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(writer.LibraryWriter, "publish_if_due", interrupted)
        index_folder("v", backbone=backbone, workers=1)
    assert "Indexing: 64 s of 3 min" in capsys.readouterr().err
    assert max(hit.end for hit in open_library().search("waves", 100)) <= 64
    assert library_info()["unfinished"] == [str(Path("v/long.mp4").resolve())]

    Path("v").rename("renamed")
    index_folder("renamed")
    assert encoded == [4] * 5 and not library_info()["unfinished"] and not Path(".library.h5.parts").exists()
    ours, whole = open_cache("library.h5").clips, open_cache("whole.h5").clips
    assert (ours.times == whole.times).all() and abs(ours.embeddings[:] - whole.embeddings[:]).max() < 0.01


@pytest.fixture
def large(backbone, monkeypatch):
    """Seven videos of 16 frames, in volumes of three. `small.h5` has the same in one file."""
    film(*(f"v/{folder}/{name}.mp4" for folder in "ab" for name in "xyz"), "v/c/x.mp4")
    index_folder("v", "small.h5", backbone=backbone)
    small = open_library("small.h5")
    monkeypatch.setattr(shortlist, "EXACT_FRAMES", 50), monkeypatch.setattr(shortlist, "VOLUME_FRAMES", 40)
    monkeypatch.setattr(ranker, "FEW_FRAMES", 0)
    index_folder("v", backbone=backbone)
    return small


def volumes():
    return {path.name: path.stat().st_mtime_ns for path in Path("library.h5.volumes").iterdir()}


def test_a_large_library_answers_as_a_small_one_does(large):
    library = open_library()
    assert len(library.ranker.candidates.shelves) == 2 and library.ranker.held.sum() == 2
    assert (library.cache.clips.embeddings[:] == large.cache.clips.embeddings[:]).all()
    for asked in ({"query": "waves"}, {"query": "waves", "under": "v/b"}, {"like": "v/a/y.mp4@3"}):
        ours, theirs = (each.search(**asked, top=5) for each in (library, large))
        assert [(hit.video, hit.start, hit.weak) for hit in ours] == [(h.video, h.start, h.weak) for h in theirs]
        assert [hit.score for hit in ours] == pytest.approx([hit.score for hit in theirs], abs=1e-5)
    assert command("prvr-cache info --cache library.h5") == 0


def test_one_more_video_leaves_full_volumes_and_their_shortlists_alone(large):
    before, reading = volumes(), open_library()
    film("v/a/new.mp4"), shutil.copy("v/b/x.mp4", "v/a/copy.mp4")
    index_folder("v")
    assert len(before) == len(volumes()) == 5 and len(before.items() & volumes().items()) == 4
    assert reading.search("waves", under="v/c")  # though its last volume is gone
    found = [hit.video for hit in open_library().search("waves", 100)]
    assert found.count(str(Path("v/a/copy.mp4").resolve())) == found.count(str(Path("v/b/x.mp4").resolve())) > 0
    assert open_library().search("waves", under="v/a/copy.mp4")


def test_videos_leave_a_large_library_and_return_whole(large, encoded):
    Path("v/a").rename("away")
    index_folder("v")
    assert len(names()) == 4 and len(library_info()["away"]) == 3
    Path("away").rename("v/a")
    index_folder("v")
    assert not encoded and not library_info()["away"]
    assert (open_cache("library.h5").clips.embeddings[:] == large.cache.clips.embeddings[:]).all()
    forget("v/a"), forget("v/b")
    assert not Path("library.h5.volumes").exists()
    assert (open_cache("library.h5").clips.embeddings[:] == large.cache.clips.embeddings[-2:]).all()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux counts the bytes that a process reads")
def test_reading_a_clip_of_a_volume_reads_no_others(large):
    embeddings, process = open_cache("library.h5").clips.embeddings, psutil.Process()
    before = process.io_counters().read_chars
    clip = embeddings[np.array([0])]
    assert clip.nbytes <= process.io_counters().read_chars - before < 2 * clip.nbytes


def test_a_library_without_its_volumes_says_so(large):
    shutil.copy("library.h5", "copy.h5")
    assert "copy.h5.volumes, which is missing" in command("prvr-search query x --cache copy.h5")
    shutil.copytree("library.h5.volumes", "copy.h5.volumes")
    assert command("prvr-search query x --cache copy.h5") == 0


def test_several_folders_of_which_a_known_one_may_be_unmounted(backbone, capsys):
    film("one/a.mp4", "two/a.mp4", "two/b.mp4")
    assert "nothing was changed" in command(f"prvr-search index one typo --backbone {backbone}")
    assert command(f"prvr-search index one two --backbone {backbone}") == 0
    Path("two").rename("unmounted"), film("one/c.mp4"), Path("one/broken.mp4").write_text("no")
    assert command("prvr-search index one two") == 0 and len(names()) == 4
    info = result_of("prvr-search info", capsys)
    assert [(Path(each["root"]).name, each["videos"], each["mounted"]) for each in info["roots"]] == [
        ("one", 2, True),
        ("two", 2, False),
    ]
    assert info["hours"] == pytest.approx(64 / 3600) and [Path(name).name for name in info["unreadable"]] == [
        "broken.mp4"
    ]
    assert command("prvr-search info") == 0
    assert f"Not mounted, but still searched (1):\n  {Path('two').resolve()}" in capsys.readouterr().out


@pytest.mark.parametrize(
    "pattern", ["private*", "PRIVATE [[]1]", "v/trip/Private [1]/", "trip/Private [1]", "{cwd}/v/trip/Private [1]"]
)
def test_what_is_excluded_stays_out_until_the_patterns_change(backbone, pattern, encoded, capsys):
    film("v/a.mp4", "v/trip/b.mp4", "v/trip/Private [1]/c.mp4")
    index_folder("v", backbone=backbone)
    assert command("prvr-search index v --exclude nothing --exclude", pattern.format(cwd=Path.cwd())) == 0
    said = capsys.readouterr().err
    assert said.count("matches nothing") == 1 and "'nothing' matches nothing" in said
    assert command("prvr-search info") == 0
    listed = capsys.readouterr().out.split("Excluded (2):")[1].split("Away")[0]
    assert f"nothing, anywhere under {Path.cwd()}/v" in listed
    assert (f"{Path.cwd()}/v/trip/Private" in listed) == ("/" in pattern)
    for folder in ("v", "v/trip", "."):
        index_folder(folder)
        assert names() == ["v/a.mp4", "v/trip/b.mp4"]
    assert command("prvr-search index v --exclude", "") == 0
    assert len(names()) == 3 and len(encoded) == 3


def test_forgetting_leaves_no_encoding_and_no_other_folder(backbone, encoded):
    film("v/a/x.mp4", "v/a/gone.mp4", "v/ab/x.mp4", "w/x.mp4")
    index_folder(["v", "w"], backbone=backbone)
    kept = open_cache("library.h5").clips.embeddings[4:]
    Path("v/a/gone.mp4").unlink(), index_folder("v")
    assert Path(".library.h5.parts").exists()
    assert command("prvr-search forget v/a") == 0
    assert names() == ["v/ab/x.mp4", "w/x.mp4"] and not Path(".library.h5.parts").exists()
    assert np.array_equal(open_cache("library.h5").clips.embeddings[:], kept) and Path("v/a/x.mp4").exists()
    shutil.rmtree("w")
    assert command("prvr-search forget w") == 0 and not library_info()["away"]
    assert "holds nothing under" in command("prvr-search forget w")
    with pytest.raises(UserError, match="That is all"):
        forget("v")
    assert names() == ["v/ab/x.mp4"] and len(encoded) == 4
