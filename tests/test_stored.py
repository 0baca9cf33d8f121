"""What users have stored keeps opening. tests/stored has files of each format version, which are never remade."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from support import ROOT, contents

from prvr.cache import build_cache, cache_info, open_cache
from prvr.eval import retrieval
from prvr.model import load_adapter
from prvr.prep import Dataset, stream
from prvr.search import library_info, open_library
from prvr.search.words.store import open_store
from prvr.train import train
from prvr.train.state import State, read_metrics


@pytest.fixture(params=sorted(path.name for path in (ROOT / "tests/stored").iterdir()))
def stored(request):
    shutil.copytree(ROOT / "tests/stored" / request.param, ".", dirs_exist_ok=True)


def test_shards_runs_and_caches_open_whole(stored):
    split = Dataset("shards/custom").split("train")
    assert next(stream(split, [np.arange(2)])).frames.std() > 10
    assert State.load(Path("runs/custom")).tensors["best"].keys() == load_adapter("runs/custom").tensors.keys()
    cache = build_cache(run="runs/custom")  # it would refuse if any fingerprint were computed otherwise now
    assert cache_info(cache)["model"] == "runs/custom, epoch 1 of 1"
    assert retrieval(cache)["MnR"] == read_metrics(Path("runs/custom"))[-1]["MnR"]
    assert len(open_cache("library.h5").videos) == 4


def test_the_command_that_made_a_run_still_knows_it(stored):
    before = contents("runs/custom")
    settings = json.loads(before["run.json"])["settings"]
    assert contents(train("shards/custom", **settings)) == before


@pytest.mark.weights
def test_a_stored_library_answers(stored):
    assert open_library().search("colourful waves", 1)[0].score > 0.15


def test_a_library_with_volumes_and_words_opens_whole():
    shutil.copytree(ROOT / "tests/stored/v2/large", ".", dirs_exist_ok=True)
    embeddings = open_cache("library.h5").clips.embeddings
    assert len(embeddings.paths) == 2 and np.linalg.norm(embeddings[:], axis=-1) == pytest.approx(1, abs=0.01)
    assert library_info()["words"] == {"subtitles": 1}
    with open_store(Path("library.h5")) as store:
        assert store.exact.lines_with("glacier").tolist() == [2]


def test_stock_libraries_read_our_files_as_the_docs_show(shards, run, capsys):
    Path("shards").mkdir(), Path("shards/demo").symlink_to(shards)
    build_cache(run=run)
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/formats.md").read_text(), re.DOTALL)
    for code in blocks:
        exec(code, {})
    assert len(blocks) == 2 and "(224, 224, 3)" in capsys.readouterr().out
