"""Each long command is killed at random points and runs out of disk, and must still end as if nothing had happened."""

import os
import resource
import shutil
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import psutil
import pytest
from chat_server import chatting
from forked import start_command
from support import BIN, as_source, command, contents, write_video

from prvr.cache import build_cache

pytestmark = pytest.mark.slow

KILLS = 20
SMALL_UNITS = """
import resource
from prvr.cache import encode
from prvr.prep import pack
from prvr.search import writer
from prvr.train import loop

pack.FRAMES_A_SHARD, encode.FRAMES_A_BATCH, loop.SAVE_EVERY_SECONDS, writer.PUBLISH_EVERY_SECONDS = 24, 4, 0, 0
resource.setrlimit(resource.RLIMIT_FSIZE, ({0}, {0}))
"""


def start(line, file_size=resource.RLIM_INFINITY):
    """Run a command with small units of work, so that there are many points between them."""
    return start_command(line, first=SMALL_UNITS.format(file_size))


def finish(line, **limits):
    child = start(line, **limits)
    child.join(120)
    return child.exitcode


def datasets_in(path):
    found = {}
    with h5py.File(path) as file:
        file.visititems(lambda name, item: found.update({name: item[()].tolist()}) if hasattr(item, "shape") else None)
    return found


def adapters_in(folder):
    return {name: data for name, data in contents(folder).items() if name in ("best.safetensors", "last.safetensors")}


def without_answers(folder):
    return {name: data for name, data in contents(folder).items() if name != "answers.jsonl"}  # in order of arrival


@pytest.fixture
def endpoint():
    with chatting(lambda question, count: f"thing {len(question)}") as site:
        yield site.url


@pytest.fixture(params=["prep", "train", "cache", "index", "label"])
def job(request, raw, shards, backbone, run, endpoint):
    """A command that writes under out/, and how to read its result."""
    shutil.copytree(raw["videos"], "clips/waving")
    return {
        "prep": (
            f"prvr-prep custom --out out --videos {raw['videos']} --annotations {raw['annotations']} --frames 4",
            lambda: contents("out/custom"),
        ),
        "train": (
            f"prvr-train --shards {shards} --out out/run --backbone {backbone} --epochs 2 --batch-size 4 --device cpu",
            lambda: adapters_in("out/run"),
        ),
        "cache": (f"prvr-cache build --run {run} --split train --cache out/a.h5", lambda: datasets_in("out/a.h5")),
        "index": (f"prvr-search index clips --backbone {backbone} --cache out/a.h5", lambda: datasets_in("out/a.h5")),
        "label": (
            f"prvr-prep ksrl --out out --videos clips --from-folders --limit 6 --endpoint {endpoint}",
            lambda: without_answers("out/ksrl"),
        ),
    }[request.param]


def test_kills_and_a_full_disk_cost_nothing(job):
    line, result = job
    assert finish(line) == 0, Path("said.txt").read_text()
    expected, sizes = result(), [path.stat().st_size for path in Path("out").rglob("*") if path.is_file()]
    shutil.rmtree("out")
    began = time.monotonic()
    assert finish(line) == 0
    seconds, random, kills = time.monotonic() - began, np.random.default_rng(0), 0

    while kills < KILLS:  # each round is killed up to four times, and then left to finish
        shutil.rmtree("out")
        for _ in range(4):
            child = start(line)
            child.join(random.uniform(0.2, 1) * seconds)
            child.kill(), child.join()
            kills += child.exitcode == -signal.SIGKILL
            assert child.exitcode in (0, -signal.SIGKILL), Path("said.txt").read_text()
        assert finish(line) == 0, Path("said.txt").read_text()
        assert result() == expected

    for share in (0.1, 0.9):  # a write that would make a file larger than this fails, as on a full disk
        shutil.rmtree("out")
        assert finish(line, file_size=int(share * max(sizes))) == 1
        said = Path("said.txt").read_text()
        assert "error: " in said and "out/" in said.splitlines()[-1] and "Traceback" not in said, said
        assert finish(line) == 0 and result() == expected


def test_two_commands_on_one_output_do_not_damage_it(job):
    line, result = job
    children = [start(line), start(line)]
    assert sorted(child.join(120) or child.exitcode for child in children) in ([0, 0], [0, 1])
    together = result()
    shutil.rmtree("out")
    assert finish(line) == 0 and result() == together


def test_ctrl_c_stops_at_once_and_leaves_no_workers():
    video = write_video(Path("a.mp4"), frames=600)
    Path("videos").mkdir()
    for number in range(300):
        os.link(video, f"videos/{number}.mp4")
    Path("val.csv").write_text("video,text\n" + "".join(f"{number},x\n" for number in range(300)))
    line = [BIN / "prvr-prep", "custom", "--videos", "videos", "--annotations", "val.csv"]
    listen = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a background job inherits a deaf ear to it
    prep = psutil.Popen(line, stderr=subprocess.PIPE, text=True, start_new_session=True, preexec_fn=listen)
    while not any(Path("shards/custom/.packing").glob("*.piece")):
        assert prep.poll() is None
        time.sleep(0.02)
    workers = prep.children(recursive=True)
    os.killpg(prep.pid, signal.SIGINT)
    assert "Traceback" not in prep.communicate(timeout=10)[1] and prep.returncode == 130
    assert workers and not psutil.wait_procs(workers, timeout=5)[1]


def test_workers_start_under_spawn(raw, shards):
    code = (
        "import multiprocessing as m, prvr.common.workers as w; w.PROCESSES = m.get_context('spawn');"
        f"import prvr; prvr.prep.prepare('custom', **{as_source(raw)})"
    )
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)
    assert contents("shards/custom") == contents(shards)


def test_a_script_needs_no_main_guard_on_linux(raw, shards):
    Path("script.py").write_text(f"from prvr.prep import prepare\nprepare('custom', **{as_source(raw)})")
    subprocess.run([sys.executable, "script.py"], check=True, capture_output=True)
    assert contents("shards/custom") == contents(shards)


def test_nothing_is_printed_after_a_commands_last_word(run):
    line = [BIN / "prvr-cache", "build", "--run", run]
    said = subprocess.run(line, check=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True).stdout
    assert "The epoch was picked on this split" in said.splitlines()[-1]


def test_reading_a_cache_writes_nothing_beside_it(run):
    Path("kept").mkdir()
    build_cache("kept/feats.h5", run=run)
    before = Path("kept").stat().st_mtime_ns, contents("kept")
    assert len(build_cache("kept/feats.h5", run=run).clips.embeddings[:]) == 5
    assert (Path("kept").stat().st_mtime_ns, contents("kept")) == before


@pytest.mark.parametrize(
    ("hidden", "line", "way_out"),
    [
        ("ray", "prvr-prep custom --ray local --videos {videos} --annotations {annotations}", "pip install '.[ray]'"),
        ("s3fs", "prvr-cache build --shards s3://bucket/set", "pip install '.[remote]'"),
    ],
)
def test_a_missing_extra_is_one_line(raw, monkeypatch, hidden, line, way_out):
    monkeypatch.setitem(sys.modules, hidden, None)
    assert way_out in command(line.format(**raw))


def test_clips_are_cut_without_the_ffmpeg_program(raw, backbone, monkeypatch):
    assert command(f"prvr-search index {raw['videos']} --backbone {backbone}") == 0
    monkeypatch.setenv("PATH", "")
    assert command("prvr-search query waves --clips out") == 0 and len(list(Path("out").iterdir())) == 10


@pytest.mark.weights
def test_offline_it_works_with_its_weights_and_says_how_to_get_them_without(tmp_path):
    def fetch(**variables):
        environment = os.environ | {"HF_HUB_OFFLINE": "1"} | variables
        return subprocess.run([BIN / "prvr-cache", "fetch"], env=environment, capture_output=True, text=True)

    assert fetch().returncode == 0
    (line,) = fetch(HF_HUB_CACHE=str(tmp_path)).stderr.splitlines()
    assert "prvr-cache fetch" in line
