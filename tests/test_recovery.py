"""Nothing stops that need not, and what must stop does so in one line."""

import fcntl
import json
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import torch
from support import ROOT, command, contents, write_csv, write_raw, write_video

from prvr import UserError
from prvr.cache import build_cache, cache_info, export_features, open_cache
from prvr.eval import compare, grounding, retrieval
from prvr.manifests.benchmarks import Benchmark, load_benchmark
from prvr.prep import Dataset, pack, prepare
from prvr.train import train


@pytest.fixture
def own_run(run, shards, backbone):
    """A copy of the finished run, and the command that made it."""
    shutil.copytree(run, "run")
    return f"prvr-train --shards {shards} --out run --backbone {backbone} --epochs 2 --batch-size 4 --lr 1e-2"


def truncate(path, share=0.5):
    content = Path(path).read_bytes()
    Path(path).write_bytes(content[: int(share * len(content))])


def test_a_cache_opens_where_files_cannot_be_locked(run):
    shutil.copy(build_cache(run=run).path, "locked.h5")
    with Path("locked.h5").open() as file:
        fcntl.flock(file, fcntl.LOCK_EX)  # so that HDF5's own flock fails
        assert len(open_cache("locked.h5").videos) == 5


def test_moving_the_training_shards_leaves_a_cache_of_other_data_as_it_is(raw, backbone):
    train(prepare("custom", **raw), "run", backbone=backbone, epochs=1)
    for seed in range(4):
        write_video(Path(f"videos/{seed}.mp4"), seed=70 + seed)
    rows = [(seed, f"other {seed}", 0, 1, "train" if seed < 2 else "val") for seed in range(4)]
    other = prepare("custom", name="other", videos="videos", annotations=write_csv(Path("a.csv"), rows), frames=4)
    before = build_cache(run="run", shards=other).path.read_bytes()
    Path("shards/custom").rename("elsewhere")
    assert build_cache(run="run", shards=other).path.read_bytes() == before


def test_a_benchmark_of_ones_own_opens_with_its_rules(raw, backbone):
    dataset = Dataset(prepare(Benchmark("mine", "My set", {"ita": {"epochs": 1}}, pooling="mean"), **raw))
    run = train(dataset.folder, backbone=backbone)
    assert cache_info(build_cache(run=run)).items() >= {"protocol": "My set val", "score": "mean of the frames"}.items()
    assert json.loads((run / "run.json").read_text())["settings"]["epochs"] == 1


@pytest.mark.parametrize("share", [0, 0.5])
def test_a_truncated_dataset_json_is_made_again_from_the_shards(share):
    raw = write_raw(Path("raw"), train=2, val=2)
    before = contents(prepare("custom", **raw))
    truncate("shards/custom/dataset.json", share), shutil.rmtree("raw/videos"), Path("raw/videos").mkdir()
    assert "prvr-prep" in command("prvr-train --shards shards/custom")
    with pytest.raises(UserError, match="other --frames"):
        prepare("custom", **raw | {"frames": 2})
    assert contents(prepare("custom", **raw)) == before


@pytest.mark.parametrize("note", ["train-000000.tar.json", "plan.json", "videos.json"])
def test_a_truncated_note_of_preps_costs_nothing(raw, note):
    before = contents(prepare("custom", **raw))
    truncate(f"shards/custom/.packing/{note}")
    assert contents(prepare("custom", **raw)) == before


@pytest.mark.parametrize("name", ["best.safetensors", "last.safetensors", "metrics.jsonl"])
def test_a_truncated_file_of_a_run_is_restored_from_its_resume_file(own_run, name):
    whole = Path("run", name).read_bytes()
    truncate(Path("run", name))
    assert command(own_run) == 0 and Path("run", name).read_bytes() == whole
    truncate(Path("run", name)), Path("run/resume.safetensors").unlink()
    assert "has lost its resume.safetensors" in command(own_run)


@pytest.mark.parametrize("place", [[], ["settings"], ["spec"], ["fingerprints"], ["validation"]])
def test_an_unknown_or_missing_key_in_run_json_is_no_traceback(own_run, place):
    info = json.loads(Path("run/run.json").read_text())
    (info[place[0]] if place else info)["novel"] = 1
    Path("run/run.json").write_text(json.dumps(info))
    assert (outcome := command(own_run)) == 0 or "novel" in outcome
    Path("run/run.json").write_text(json.dumps({key: value for key, value in info.items() if key not in place}))
    assert (outcome := command(own_run)) == 0 or "run.json is damaged" in outcome


def test_an_unknown_sampling_names_its_file(shards, raw):
    info = Path(shutil.copytree(shards, "shards/custom"), "dataset.json")
    info.write_text(info.read_text().replace('"jitter"', '"novel": 1, "jitter"'))
    for line in ("prvr-train --shards shards/custom", "prvr-prep custom --videos {videos} --annotations {annotations}"):
        assert "dataset.json: This prvr does not know the setting 'novel'" in command(line.format(**raw))


@pytest.mark.parametrize(
    "setting",
    ["init=3", f"seed={10**30}", f"lora_rank={10**12}", f"groups=[{10**12}]", f"epochs={10**400}", "lr=1e300"],
)
def test_a_setting_that_cannot_be_is_one_line(shards, backbone, setting):
    name = setting.partition("=")[0]
    assert f"The setting {name} cannot be" in command(
        f"prvr-train --backbone {backbone} --set {setting} --shards", shards
    )


def test_none_turns_a_threshold_off(shards, backbone):
    Path("my.toml").write_text("threshold = 0.2\nepochs = 1")
    assert command(f"prvr-train --config my.toml --set threshold=none --backbone {backbone} --shards", shards) == 0
    assert json.loads(Path("runs/custom/run.json").read_text())["settings"]["threshold"] is None


def test_a_path_does_wherever_a_cache_does_and_a_word_where_splits_do(run, raw):
    cache = build_cache(run=run)
    for analysis in (retrieval, grounding, cache_info):
        assert analysis("feats.h5") == analysis(Path("feats.h5")) == analysis(cache)
    assert compare({"mine": ["feats.h5"]}) == compare({"mine": [cache]}) and export_features("feats.h5", "out").is_dir()
    with pytest.raises(UserError, match=r"no cache at typo\.h5"):
        retrieval("typo.h5")
    assert list(Dataset(prepare("custom", **raw, splits="val")).info["splits"]) == ["val"]


def test_a_report_is_not_written_under_another_formats_name(run):
    assert "must end in .html" in command("prvr-eval report --out fig.pdf --run", run) and not Path("fig.pdf").exists()


def test_one_added_or_removed_video_touches_one_shard(monkeypatch):
    monkeypatch.setattr(pack, "FRAMES_A_SHARD", 24)
    raw = write_raw(Path("raw"), train=11, val=1)
    rows = raw["annotations"].read_text().splitlines(keepends=True)
    before = contents(prepare("custom", **raw))
    for number in range(3):
        write_video(Path(f"raw/videos/new{number}.mp4"), seed=50 + number)
        rows = [*rows, f"new{number},late,0,1,train\n"] if number else [row for row in rows if row[:3] != "v3,"]
        raw["annotations"].write_text("".join(rows))
        after = contents(prepare("custom", **raw, overwrite=True))
        assert len({name for name, _ in after.items() ^ before.items() if name.endswith(".tar")}) == 1
        before = after


FAILING_GPU = """
import sys, torch
from prvr.cache.cli import main

ones = torch.ones
def launch(*shape, device=None):
    if device:
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")
    return ones(*shape)
torch.cuda.is_available, torch.cuda.device_count, torch.ones = lambda: True, lambda: 1, launch
main()
"""


@pytest.mark.skipif(torch.cuda.is_available(), reason="it stands in for a GPU that does not work")
@pytest.mark.parametrize(("options", "code"), [([], 0), (["--device", "cuda"], 1)])
def test_a_gpu_without_kernels_is_passed_over_or_named(run, options, code):
    done = subprocess.run(
        [sys.executable, "-c", FAILING_GPU, "build", "--run", run, *options], capture_output=True, text=True
    )
    assert done.returncode == code and "cannot run on this GPU" in done.stderr and "Traceback" not in done.stderr


def test_running_out_of_gpu_memory_is_one_line(run, monkeypatch):
    def exhaust(*arguments):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")

    monkeypatch.setattr(torch.nn.functional, "layer_norm", exhaust)
    assert "The GPU's memory ran out" in command("prvr-cache build --run", run)


def test_the_addresses_and_extras_are_the_official_ones():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert load_benchmark("tvr").videos.form.startswith("https://nlp.cs.unc.edu/")
    assert extras["youtube"][0].startswith("yt-dlp[default,deno]")
