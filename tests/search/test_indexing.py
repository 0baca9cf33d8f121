import json
import os
import shutil
from dataclasses import replace
from pathlib import Path

import av
import h5py
import numpy as np
import pytest
import torch
from support import command, slow_score, write_video

from prvr import UserError
from prvr.cache import build_cache, encode, open_cache
from prvr.common.files import exclusive
from prvr.search import index_folder, open_library, ranker, shortlist, writer


@pytest.fixture
def folder(backbone):
    for seed, name in enumerate(["a/x.mp4", "b/x.mp4", "-<b>café.MKV"]):
        write_video(Path("videos", name), frames=40 + 8 * seed, rate=2, seed=seed)
    Path("videos/notes.pdf").write_text("not a video")
    index_folder("videos", backbone=backbone)
    return Path("videos").resolve()


@pytest.fixture
def encoded(monkeypatch):
    sizes, embed = [], encode.embed_frames
    monkeypatch.setattr(encode, "embed_frames", lambda model, x: sizes.append(len(x) / 8) or embed(model, x))  # windows
    return sizes


def names():
    return sorted(open_cache("library.h5").videos.path)


def test_videos_are_cut_into_windows_at_about_a_frame_a_second(folder):
    cache = open_cache("library.h5")
    assert names() == ["-<b>café.MKV", "a/x.mp4", "b/x.mp4"] and "queries" not in h5py.File("library.h5")
    for video, duration in enumerate(cache.videos.duration):
        times = cache.clips.times[cache.clips.video == video].ravel()
        assert np.diff([0, *times, duration]).max() <= 1 and len(times) < duration + 8
    assert "search library" in command("prvr-eval retrieval --cache library.h5")
    assert command("prvr-cache info --cache library.h5") == 0


def test_a_rerun_does_only_what_changed(folder, encoded, capsys, backbone):
    index_folder("videos")
    assert "Nothing left to do" in capsys.readouterr().err and not encoded
    write_video(folder / "a/x.mp4", frames=16, rate=2, seed=9)
    (folder / "b/x.mp4").rename(folder / "renamed.mp4"), (folder / "-<b>café.MKV").unlink()
    (folder / "broken.mp4").write_text("no")
    assert list(index_folder("videos")) == [str(folder / "broken.mp4")]
    assert encoded == [1] and names() == ["a/x.mp4", "renamed.mp4"]
    index_folder("videos", "fresh.h5", backbone=backbone)
    assert (open_cache("library.h5").clips.embeddings[:] == open_cache("fresh.h5").clips.embeddings[:]).all()


def test_an_unmounted_root_prunes_nothing_and_a_moved_one_is_found_again(folder, encoded):
    folder.rename("moved"), folder.mkdir()
    with pytest.raises(UserError, match="nothing was changed"):
        index_folder("videos")
    write_video(Path("other/y.mp4"), seed=7)
    index_folder("other")
    assert len(names()) == 4
    index_folder("moved")
    assert encoded == [1] and {Path(root).name for root in open_cache("library.h5").videos.root} == {"moved", "other"}
    index_folder("moved/a"), index_folder(".")
    assert len(names()) == 4 and encoded == [1]


def test_queries_work_while_indexing_and_a_kill_keeps_what_was_done(folder, backbone, encoded, monkeypatch):
    add, seen = writer.LibraryWriter.publish_if_due, []

    def interrupted(*arguments):
        add(*arguments)
        seen.append(len({hit.video for hit in open_library("new.h5").search("waves", 50)}))
        if len(seen) == 2:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(writer, "PUBLISH_EVERY_SECONDS", -1)
        patch.setattr(writer.LibraryWriter, "publish_if_due", interrupted)
        index_folder("videos", "new.h5", backbone=backbone)
    index_folder("videos", "new.h5")
    assert seen == [1, 1] and len(encoded) == 3
    assert (open_cache("new.h5").clips.embeddings[:] == open_cache("library.h5").clips.embeddings[:]).all()


def test_an_adapter_gets_its_own_spacing_and_never_mixes_with_another_model(folder, run):
    with pytest.raises(UserError, match=r"made by plain local-dir:.*--overwrite"):
        index_folder("videos", run=run)
    with pytest.raises(UserError, match="not a library"):
        index_folder("videos", build_cache(run=run).path, overwrite=True)
    assert "--overwrite" in command("prvr-search query waves --run", run)
    index_folder("videos", run=run, overwrite=True)
    clips = open_cache("library.h5").clips
    assert clips.times.shape[1] == 4 and set(np.diff(clips.spans).ravel()) == {4}  # as its 4 s training videos


def test_a_name_that_is_not_unicode_is_listed(folder):
    shutil.copy(folder / "a/x.mp4", os.fsdecode(b"videos/\xff.mp4"))
    assert command("prvr-search index videos") == 0 and len(names()) == 3


def test_a_frames_own_embedding_finds_it_and_results_never_overlap(folder):
    cache = open_cache("library.h5")
    clips = replace(cache.clips, hubness=0 * cache.clips.hubness)
    library = open_library(replace(cache, clips=clips))
    hits = library.search(torch.tensor(clips.embeddings[5, 3]).float(), top=20)
    assert (hits[0].video, hits[0].peak) == (library.ids[clips.video[5]], clips.times[5, 3])
    assert [hit.score for hit in hits] == sorted((hit.score for hit in hits), reverse=True)
    for video in library.ids:
        edges = sorted((hit.start, hit.end) for hit in hits if hit.video == video)
        assert (np.diff(np.ravel(edges)) > 0).all()


def test_a_datasets_cache_is_searched_with_its_models_score(run, capsys):
    cache = build_cache(run=run)
    assert command("prvr-search query --cache feats.h5 --top 3 --json", cache.queries.table.text[0]) == 0
    results = json.loads(capsys.readouterr().out)["results"]
    scores = [slow_score(cache.queries.embeddings[0], clip, cache.scoring) for clip in cache.clips.embeddings[:]]
    assert [each["score"] for each in results] == pytest.approx(sorted(scores)[:-4:-1], abs=0.01)
    assert results[0].keys() >= {"video", "start", "end", "score"}
    assert "not at hand to cut" in command("prvr-search query x --cache feats.h5 --clips out")
    assert "1 to 10,000 characters" in command("prvr-search query --cache feats.h5", " ")


def test_clips_are_cut_out(folder, capsys):
    assert command("prvr-search query waves --top 3 --clips out --json") == 0
    for result in json.loads(capsys.readouterr().out)["results"]:
        with av.open(result["clip"]) as clip:
            assert clip.duration / 1e6 == pytest.approx(result["end"] - result["start"], abs=0.51)


def test_a_large_library_in_one_file_gets_a_shortlist_and_is_exact_without_it(folder, monkeypatch):
    exact = open_library().search("waves", 3)
    monkeypatch.setattr(shortlist, "EXACT_FRAMES", 10), monkeypatch.setattr(ranker, "FEW_FRAMES", 0)
    with exclusive(Path("library.h5")):
        streaming = open_library()
    listed = open_library()
    assert not streaming.ranker.candidates.shortlists and listed.ranker.candidates.shortlists
    for library in (streaming, listed):
        assert [(hit.video, hit.start) for hit in library.search("waves", 3)] == [
            (hit.video, hit.start) for hit in exact
        ]
    (before,) = Path().glob(".*.faiss")
    write_video(folder / "new.mp4", seed=8)
    index_folder("videos")
    assert not before.exists() and Path("library.h5.volumes").is_dir()
