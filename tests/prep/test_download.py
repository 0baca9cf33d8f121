import io
import os
import tarfile
import zipfile
from dataclasses import replace
from pathlib import Path

import pytest
from file_server import serving
from support import write_video

from prvr import UserError
from prvr.manifests.benchmarks import VideoSource, load_benchmark
from prvr.prep import Dataset, prepare
from prvr.prep.fetch.download import download, file_name, unpack


def archive(name, files):
    buffer = io.BytesIO()
    if name.endswith(".zip"):
        with zipfile.ZipFile(buffer, "w") as zipped:
            for member, content in files.items():
                zipped.writestr(member, content)
    else:
        with tarfile.open(fileobj=buffer, mode="w:gz") as tar:
            for member, content in files.items():
                header = tarfile.TarInfo(member)
                header.size = len(content)
                tar.addfile(header, io.BytesIO(content))
    return buffer.getvalue()


def served_from(site, name):
    benchmark = load_benchmark(name)
    splits = {
        split: replace(source, urls=[f"{site.url}/{file_name(url)}" for url in source.urls])
        for split, source in benchmark.splits.items()
    }
    return replace(benchmark, splits=splits, videos=VideoSource(url=f"{site.url}/videos.zip"))


def test_a_broken_download_continues_where_it_stopped():
    content = os.urandom(3_500_000)
    with serving({"big.bin": content}) as site:
        site.breaks.append(2_200_000)
        with pytest.raises(UserError, match=r"by hand and save it as here/big\.bin"):
            download(f"{site.url}/big.bin", Path("here"))
        assert not Path("here/big.bin").exists()
        assert download(f"{site.url}/big.bin", Path("here")).read_bytes() == content
    assert site.sent[1] < 1_600_000 and len(list(Path("here").iterdir())) == 1


def test_a_file_that_changed_midway_starts_again():
    with serving({"big.bin": os.urandom(2_500_000)}) as site:
        site.breaks.append(1_200_000)
        with pytest.raises(UserError):
            download(f"{site.url}/big.bin", Path())
        site.files["big.bin"] = os.urandom(2_500_000)
        assert download(f"{site.url}/big.bin", Path()).read_bytes() == site.files["big.bin"]


@pytest.mark.parametrize(("name", "cause"), [("page.json", "web page"), ("gone.json", "404")])
def test_what_is_not_the_file_is_not_kept(name, cause):
    with (
        serving({"page.json": b"\n<!DOCTYPE html><p>Sign in"}) as site,
        pytest.raises(UserError, match=cause),
    ):
        download(f"{site.url}/{name}", Path())
    assert not Path(name).exists()


@pytest.mark.parametrize("name", ["a.zip", "a.tar.gz"])
def test_an_archive_cannot_write_outside_its_folder(name):
    Path(name).write_bytes(archive(name, {"../escaped": b"x"}))
    with pytest.raises(UserError, match=r"leads out.*by hand"):
        unpack(Path(name), Path("inside"))
    assert not Path("escaped").exists()


def test_charades_from_nothing_after_asking(capsys):
    files = {
        "videos.zip": archive(
            ".zip", {f"Charades_v1_480/{n}.mp4": write_video(Path("a.mp4")).read_bytes() for n in "AB"}
        )
    }
    for split, video in {"train": "A", "test": "B"}.items():
        files[f"charades_sta_{split}.txt"] = f"{video} 1.0 5.5##a person waves.\n".encode()
        files[f"Charades_v1_{split}.csv"] = f"id,length\r\n{video},4.0\r\n".encode()
    with serving(files) as site:
        with pytest.raises(UserError, match="--yes"):
            prepare(served_from(site, "charades"), frames=2)
        assert "kB, and as much again unpacked" in capsys.readouterr().err and len(site.sent) == 4
        folder = prepare(served_from(site, "charades"), frames=2, yes=True)
    assert list(Dataset(folder).split("val").queries.windows[0][0]) == [1, 4]
    assert len(site.sent) == 5


def test_annotations_in_an_archive_are_fetched_once():
    captions = {
        f"{name}.json": f'{{"v_{name}": {{"sentences": ["x"], "timestamps": [[0, 1]]}}}}'
        for name in ("train", "val_1", "val_2")
    }
    with serving({"captions.zip": archive(".zip", captions | {"train_ids.json": "[]"})}) as site:
        folder = prepare(served_from(site, "activitynet"), manifest_only=True)
    assert len(site.sent) == 1 and b"v_val_1" in (folder / "videos.parquet").read_bytes()
