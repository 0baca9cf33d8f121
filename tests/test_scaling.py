"""Several processes and machines, all on loopback."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from importlib import import_module
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from file_server import serving
from support import BIN, ROOT, as_source, contents, lacking, write_raw

from prvr import UserError
from prvr.cache import build_cache, cluster, encode
from prvr.common import remote
from prvr.model.run_folder import read_metrics
from prvr.prep import Dataset, pack, prepare, stream
from prvr.train import train
from prvr.train.state import State

pytestmark = pytest.mark.slow


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def torchrun(ranks, shards, out, settings):
    options = [f"--set={name}={value}" for name, value in settings.items()]
    launcher = [BIN / "torchrun", "--nproc-per-node", ranks, "--master-addr", "127.0.0.1", "--master-port", free_port()]
    line = [
        *launcher,
        "-m",
        "prvr.train",
        "--shards",
        shards,
        "--out",
        out,
        "--device=cpu",
        "--precision=fp32",
        *options,
    ]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else None
    return subprocess.Popen(
        list(map(str, line)), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env=environment
    )


def assert_same_run(ours, theirs):
    """Adam's first moment is a running mean of the gradients."""
    states = State.load(Path(ours)), State.load(Path(theirs))
    for name, moment in states[1].tensors["exp_avg"].items():
        assert np.linalg.norm(states[0].tensors["exp_avg"][name] - moment) <= 2e-3 * np.linalg.norm(moment) + 1e-8, name
    for line, expected in zip(read_metrics(Path(ours)), read_metrics(Path(theirs)), strict=True):
        assert (line.get("loss", 0), line["MnR"]) == pytest.approx((expected.get("loss", 0), expected["MnR"]), rel=1e-4)


@pytest.mark.parametrize(("data", "ranks", "batch_size"), [("shards", 2, 3), ("event_shards", 3, 2)])
def test_ranks_make_one_processs_gradients_and_metrics(request, backbone, data, ranks, batch_size):
    """Videos have one to three queries, and with three ranks for two clips one rank has none."""
    shards = request.getfixturevalue(data)
    settings = {
        "backbone": backbone,
        "epochs": 2,
        "batch_size": batch_size,
        "lr": 1e-4,
        "contextualizer": int(ranks == 3),
    }
    shown = (launched := torchrun(ranks, shards, "several", settings)).communicate(timeout=240)[0]
    assert launched.returncode == 0 and shown.count("Scored on") == 1, shown
    assert_same_run("several", train(shards, "one", device="cpu", precision="fp32", **settings))


def test_sigterm_saves_and_the_run_resumes_with_another_number_of_ranks(shards, backbone):
    settings = {"backbone": backbone, "epochs": 40, "batch_size": 2, "lr": 1e-5}
    launched = torchrun(2, shards, "run", settings)
    wait_until(Path("run/best.safetensors").exists)
    launched.send_signal(signal.SIGTERM)
    assert "Told to stop. Saved step" in launched.communicate(timeout=60)[0]
    assert 5 < State.load(Path("run")).step < 200
    assert_same_run(*(train(shards, name, device="cpu", precision="fp32", **settings) for name in ("run", "one")))


@pytest.fixture
def ray_settings(monkeypatch):
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_worker_niceness", "0")  # at Ray's 15, its workers starve beside other tests


@pytest.fixture
def nodes(ray_settings, monkeypatch):
    """Two nodes of a core each."""
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # keeps Ray on loopback
    from ray.cluster_utils import Cluster

    node = {"num_cpus": 1, "object_store_memory": 100_000_000, "node_ip_address": "127.0.0.1"}
    # A fork drops the exit hooks, and freeing the nodes that they hold would crash it.
    both = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False}, shutdown_at_exit=False)
    both.add_node(**node)
    yield both
    both.shutdown()


def dying_midway(work, name):
    """`work`, but the worker that makes the tenth call is killed in it."""
    calls = Path(name).resolve()
    calls.touch()

    def call(*arguments):
        with calls.open("a") as file:
            file.write(".")
        if calls.stat().st_size >= 10 and not calls.with_suffix(".killed").exists():
            calls.with_suffix(".killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return work(*arguments)

    return call


def test_a_two_node_cluster_that_loses_workers_gives_one_machines_output(nodes, backbone, monkeypatch):
    raw = write_raw(Path("raw"), train=2, val=22)
    monkeypatch.setattr(pack, "FRAMES_A_SHARD", 24)
    monkeypatch.setattr(encode, "FRAMES_A_BATCH", 4)
    local = contents(prepare("custom", "local", **raw))
    monkeypatch.setattr(
        pack, "pack_video", dying_midway(lambda job: import_module("prvr.prep.pack").pack_video(job), "packs")
    )
    shards = prepare("custom", "ray", **raw, ray=nodes.address)
    assert contents(shards) == local and Path("packs.killed").exists() and Path("packs").stat().st_size <= 24 + 2

    work = dying_midway(lambda *arguments: import_module("prvr.cache.cluster")._encode(*arguments), "encodes")
    monkeypatch.setattr(cluster, "_encode", work)
    options = {"shards": shards, "backbone": backbone, "device": "cpu"}
    ours, local = build_cache("ray.h5", ray=nodes.address, **options), build_cache("local.h5", **options)
    assert ours.about == local.about and Path("encodes.killed").exists()
    np.testing.assert_allclose(ours.clips.embeddings[:], local.clips.embeddings[:], atol=1e-3)


@pytest.mark.usefixtures("ray_settings")
def test_a_script_packs_by_itself_after_a_cluster_of_its_own(raw, shards):
    options = as_source(raw)
    calls = f"prepare('custom', 'ray', ray='local', **{options}); prepare('custom', 'local', **{options})"
    subprocess.run([sys.executable, "-c", f"from prvr.prep import prepare; {calls}"], check=True)
    assert contents("ray/custom") == contents("local/custom") == contents(shards)


@pytest.fixture
def bucket(tmp_path, monkeypatch):
    program = shutil.which("weed", path=f"{BIN}{os.pathsep}{os.environ['PATH']}") or lacking(
        "SeaweedFS is not installed"
    )
    ports = {name: free_port() for name in ("master", "volume", "filer", "s3")}
    options = [
        f"-{name}.port{kind}={free_port() if kind else port}" for name, port in ports.items() for kind in ("", ".grpc")
    ]
    line = [
        program,
        "server",
        "-s3",
        "-ip=127.0.0.1",
        "-ip.bind=127.0.0.1",
        f"-dir={tmp_path}",
        "-master.telemetry=false",
        *options,
    ]
    variables = {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{ports['s3']}", "AWS_EC2_METADATA_DISABLED": "true"}
    for name, value in (variables | {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test"}).items():
        monkeypatch.setenv(name, value)
    server = subprocess.Popen(
        [*line, "-master.volumeSizeLimitMB=16", "-s3.port.iceberg=0"],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    try:
        import s3fs

        def listening():
            with socket.socket() as client:
                return client.connect_ex(("127.0.0.1", ports["s3"])) == 0

        wait_until(listening)
        storage = s3fs.S3FileSystem()
        storage.mkdir("videos")
        yield storage
    finally:
        server.kill()
        server.wait()
        s3fs.S3FileSystem.clear_instance_cache()


def test_training_streams_from_s3(bucket, shards, backbone, run, monkeypatch):
    for name, content in contents(shards).items():
        bucket.pipe(f"videos/custom/{name}", content)
    streamed = train("s3://videos/custom", "run", backbone=backbone, preset="paper", epochs=2, batch_size=4, lr=1e-2)
    assert [line["MnR"] for line in read_metrics(streamed)] == [line["MnR"] for line in read_metrics(run)]
    assert len(build_cache(run=streamed).videos) == 5

    monkeypatch.setattr(remote, "RETRY_SECONDS", ())
    bucket.pipe("videos/custom/train-000000.tar", contents(shards)["train-000000.tar"][:-50_000])
    with pytest.raises(UserError, match=r"train-000000\.tar"):
        train("s3://videos/custom", "short", backbone=backbone, epochs=1)


def test_http_reads_are_retried(shards, monkeypatch):
    monkeypatch.setattr(remote, "RETRY_SECONDS", (0, 0))
    with serving({f"set/{name}": content for name, content in contents(shards).items()}) as site:
        split = Dataset(f"{site.url}/set/").split("val")
        site.breaks += [100, 100]
        batches = [next(stream(each, [np.arange(5)])) for each in (split, Dataset(shards).split("val"))]
        assert not site.breaks and (batches[0].frames == batches[1].frames).all()
        with pytest.raises(UserError, match="not a dataset folder"):
            Dataset(f"{site.url}/other")


def test_ranks_train_a_users_method_as_one_process_does(shards, backbone):
    method = f"{ROOT}/tests/train/test_own_method.py:Everything"
    settings = {"backbone": backbone, "epochs": 2, "batch_size": 3, "lr": 1e-4, "recipe": method}
    with (
        mock.patch.dict(os.environ, PYTHONPATH=os.pathsep.join(sys.path)),
        torchrun(2, shards, "ranks", settings) as ranks,
    ):
        said = ranks.communicate()[0]
    assert ranks.returncode == 0, said
    assert_same_run("ranks", train(shards, "one", device="cpu", precision="fp32", **settings))


def test_a_cluster_encodes_with_a_users_method(nodes, shards, backbone):
    shutil.copy(ROOT / "examples/neighbours.py", "my.py")
    run = train(shards, recipe="my.py:Neighbours", backbone=backbone, epochs=1, lr=0.05)
    Path("my.py").unlink()
    ours, theirs = build_cache("a.h5", run=run), build_cache("b.h5", run=run, ray=nodes.address)
    assert theirs.clips.embeddings[:] == pytest.approx(ours.clips.embeddings[:], abs=0.01)


def test_device_cpu_keeps_off_a_clusters_gpus(nodes, run, monkeypatch):
    nodes.add_node(num_cpus=1, num_gpus=1, object_store_memory=100_000_000, node_ip_address="127.0.0.1")
    encode_batches, asked = cluster._encode, Path("asked").resolve()

    def noting_gpus(*arguments):
        asked.write_text(str(import_module("ray").get_gpu_ids()))
        return encode_batches(*arguments)

    monkeypatch.setattr(cluster, "_encode", noting_gpus)
    build_cache(run=run, ray=nodes.address, device="cpu")
    assert asked.read_text() == "[]"
