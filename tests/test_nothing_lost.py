"""What is absent is not deleted, and nothing costly goes unless the user named it."""

import os
from pathlib import Path

import pytest
from support import command, contents, plain_video, write_csv, write_raw, write_video

from prvr import UserError
from prvr.cache import encode, open_cache
from prvr.prep import Dataset, prepare
from prvr.search import index_folder, open_library


@pytest.fixture
def tree(backbone):
    for seed, name in enumerate(["top.mp4", "sub/a.mp4", "sub/b.mp4", "other/c.mp4"]):
        write_video(Path("r", name), seed=seed)
    index_folder("r", backbone=backbone)


@pytest.fixture
def encoded(monkeypatch):
    calls, embed = [], encode.embed_frames
    monkeypatch.setattr(encode, "embed_frames", lambda *arguments: calls.append(1) or embed(*arguments))
    return calls


def found(library="library.h5"):
    return sorted({os.path.relpath(hit.video) for hit in open_library(library).search("waves", 50)})


@pytest.mark.parametrize("how", ["empty", "dangling", "unreadable", "gone"])
def test_a_subfolder_that_is_away_is_hidden_and_comes_back_without_encoding(tree, encoded, how, monkeypatch, capsys):
    before, scandir = found(), os.scandir

    def refusing(path):
        if Path(str(path)).name == "sub":
            raise PermissionError(13, "Permission denied", path)
        return scandir(path)

    with monkeypatch.context() as patch:
        if how == "unreadable":  # root may read anything, so chmod would not do
            patch.setattr(os, "scandir", refusing)
        else:
            Path("r/sub").rename("drive")
            {"empty": Path("r/sub").mkdir, "dangling": lambda: Path("r/sub").symlink_to("nowhere"), "gone": str}[how]()
        index_folder("r"), index_folder("r")
    assert found() == ["r/other/c.mp4", "r/top.mp4"]
    if how != "unreadable":
        Path("r/sub").unlink() if how == "dangling" else None
        Path("drive").replace("r/sub")
    index_folder("r")
    assert found() == before and not encoded and "2 videos are away" in capsys.readouterr().err


@pytest.mark.parametrize("between", [{"folder": "b"}, {"folder": "b", "fps": 2}])
def test_a_killed_index_keeps_its_work_whatever_runs_next(backbone, monkeypatch, encoded, between):
    for seed, name in enumerate(["a/1", "a/2", "a/3", "b/1"]):
        write_video(Path(f"{name}.mp4"), seed=seed)
    embed = encode.embed_frames

    def interrupt(*arguments):
        if len(encoded) == 2:
            raise KeyboardInterrupt
        return embed(*arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(encode, "embed_frames", interrupt)
        index_folder("a", backbone=backbone)
    index_folder(**between, backbone=backbone)
    encoded.clear()
    index_folder("a", fps=1, overwrite=True)
    assert len(found()) == 4 and len(encoded) == 1 + ("fps" in between)


def test_a_root_renamed_along_with_a_subfolder_is_there_once(tree, encoded):
    Path("r/sub").rename("r/renamed"), Path("r/other").rename("r/too"), Path("r").rename("s")
    index_folder("s")
    assert sorted(open_cache("library.h5").videos.path) == ["renamed/a.mp4", "renamed/b.mp4", "too/c.mp4", "top.mp4"]
    assert not encoded and all(map(os.path.exists, found()))


def test_a_link_to_a_library_is_written_through(tree):
    Path("disk").mkdir(), Path("library.h5").rename("disk/real.h5"), Path("library.h5").symlink_to("disk/real.h5")
    write_video(Path("r/new.mp4"), seed=9)
    index_folder("r")
    assert Path("library.h5").is_symlink() and len(found("disk/real.h5")) == 5
    Path("disk").rename("unmounted")
    assert "whose folder is not there" in command("prvr-search index r") and not Path("disk").exists()


def test_bins_and_previews_are_no_videos_and_rare_extensions_are(backbone, capsys):
    videos = {"holiday.mp4": "mp4", "MOV1.MOD": "vob", "MOV2.TOD": "mpegts", "a.insv": "mp4", "b.unheard": "mp4"}
    others = ["@eaDir/holiday.mp4/FILM_M.mp4", "#recycle/holiday.mp4", "$RECYCLE.BIN/deleted.mp4", "holiday.LRV"]
    for name, container in (videos | dict.fromkeys(others, "mp4")).items():
        plain_video(Path("nas", name), "red", 1, "-f", container)
    plain_video("nas/loop.gif", "red", 1, "-c:v", "gif", "-pix_fmt", "rgb8")
    Path("nas/holiday.docx").write_text("notes"), Path("nas/holiday.srt").write_text("words")
    assert command(f"prvr-search index nas --backbone {backbone}") == 0
    assert set(open_cache("library.h5").videos.path) == {*videos, "loop.gif"}
    assert (
        "over: hidden folders, recycle bins or previews (3); files that are not videos (2)" in capsys.readouterr().err
    )
    write_csv(Path("val.csv"), [(Path(name).stem, "x") for name in [*videos, "loop"]], ["video", "text"])
    assert command("prvr-prep custom --videos nas --annotations val.csv --frames 1") == 0


@pytest.mark.parametrize("theirs", ['{"lr": 0.1}', ""])
def test_someone_elses_run_folder_is_refused(shards, backbone, theirs):
    Path("t").mkdir(), Path("t/run.json").write_text(theirs), Path("t/metrics.jsonl").write_text('{"loss": 1}\n')
    before = contents("t")
    assert "holds other files" in command(f"prvr-train --out t --epochs 1 --backbone {backbone} --shards", shards)
    assert contents("t") == before


def test_a_users_tar_files_in_a_dataset_folder_are_left(raw):
    folder, theirs = prepare("custom", **raw, splits=["val"]), {"audio-000000.tar": b"mine", "train-000000.tar": b"too"}
    for name, content in theirs.items():
        (folder / name).write_bytes(content)
    prepare("custom", **raw), prepare("custom", **raw | {"frames": 2}, overwrite=True)
    assert contents(folder).items() >= theirs.items() and len(Dataset(folder).split("train").clips) == 10


def test_overwriting_one_split_leaves_the_others():
    raw = write_raw(Path("raw"), train=3, val=2)
    before = contents(prepare("custom", **raw))
    rows = raw["annotations"].read_text().splitlines(keepends=True)
    raw["annotations"].write_text("".join(row for row in rows if not row.startswith("v4")))
    after = contents(prepare("custom", **raw, splits=["val"], overwrite=True))
    assert (
        after.get("train-000000.tar") == before["train-000000.tar"]
        and after["val-000000.tar"] != before["val-000000.tar"]
    )
    raw["annotations"].write_text("".join(row for row in rows if "train" not in row))
    with pytest.raises(UserError, match="To delete train, leave out --split"):
        prepare("custom", **raw, splits=["val"], overwrite=True)
    assert contents("shards/custom") == after


def test_overwrite_deletes_nothing_that_it_cannot_make_again():
    raw = write_raw(Path("raw"), train=2, val=2)
    before = contents(prepare("custom", **raw))
    Path("raw/videos/v0.mp4").unlink(), Path("raw/videos/v1.mp4").unlink()
    with pytest.raises(UserError, match="No video of the train split"):
        prepare("custom", **raw | {"frames": 2}, overwrite=True, allow_missing=True)
    assert contents("shards/custom") == before
