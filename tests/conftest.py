import json
import os
from functools import cache

import pytest
from hypothesis import settings
from support import SHARED, command, lacking, start_beaten, write_events, write_raw

from prvr.common.backbones import resolve_backbone
from prvr.common.cores import usable_cores
from prvr.prep import prepare

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_setupnodes(specs):
    """The workers share the cores. Threads that outnumber those would spin while they wait for each other."""
    os.environ.setdefault("OMP_NUM_THREADS", str(max(1, usable_cores() // len(specs))))


def pytest_collection_modifyitems(items):
    """Tests that need more than the usual time go first, so that no worker is left alone with one at the end."""
    items.sort(key=lambda item: not item.get_closest_marker("timeout"))


def pytest_runtest_setup(item):
    """This comes before every fixture, so that none is built for a test that skips."""
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("there is no CUDA device")


@pytest.fixture(autouse=True)
def _environment(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if request.node.get_closest_marker("shared") and not SHARED.exists():
        lacking(f"third parties' test data is not at {SHARED}; set PRVR_TEST_DATA")
    if request.node.get_closest_marker("weights"):
        request.getfixturevalue("downloaded")("ViT-B-32")


@pytest.fixture(scope="session")
def downloaded():
    """CI downloads a backbone. A user's test run stays offline."""

    @cache
    def fetch(name):
        import open_clip
        from huggingface_hub import try_to_load_from_cache

        repository = open_clip.get_pretrained_cfg(*resolve_backbone(name).split(":"))["hf_hub"].rstrip("/")
        if not try_to_load_from_cache(repository, "open_clip_model.safetensors") and not os.environ.get("CI"):
            pytest.skip(f"{name} is not downloaded; run prvr-cache fetch --backbone {name}")
        assert command(f"prvr-cache fetch --backbone {name}") == 0
        return name

    return fetch


@pytest.fixture(scope="session")
def make_backbone(tmp_path_factory):
    """A tiny random CLIP in a folder, as open_clip reads one."""

    def make(seed=0, quick_gelu=True, image_size=224):
        import open_clip
        import torch
        from safetensors.torch import save_file

        vision = {
            "image_size": image_size,
            "patch_size": image_size // 4,
            "layers": 3,
            "width": 32,
            "head_width": 16,
        }
        text = {"width": 32, "heads": 2, "layers": 2}
        config = {"embed_dim": 32, "quick_gelu": quick_gelu, "vision_cfg": vision, "text_cfg": text}
        folder = tmp_path_factory.mktemp("clip")
        torch.manual_seed(seed)
        # Noise on every tensor, so that no bias or gain is at a value that would hide a mistake.
        weights = {name: x + 0.03 * torch.randn_like(x) for name, x in open_clip.CLIP(**config).state_dict().items()}
        save_file(weights, folder / "open_clip_model.safetensors")
        (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
        return f"local-dir:{folder}"

    return make


@pytest.fixture(scope="session")
def backbone(make_backbone):
    return make_backbone()


@pytest.fixture(scope="session")
def family(tmp_path_factory):
    from families import write_backbone

    return cache(lambda name: write_backbone(tmp_path_factory.mktemp("family"), name))


@pytest.fixture(scope="session")
def sentences(tmp_path_factory):
    """A tiny random sentence encoder in a folder. It reads bytes, so any script."""
    import torch
    import transformers
    from tokenizers import ByteLevelBPETokenizer, processors

    folder, tokenizer = tmp_path_factory.mktemp("sentences"), ByteLevelBPETokenizer(lowercase=True)
    tokenizer.train_from_iterator([], show_progress=False)
    tokenizer.add_special_tokens(["<s>"])
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", None, [("<s>", 256)])
    tokenizer.save(str(folder / "tokenizer.json"))
    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 64}
    transformers.BertModel(transformers.BertConfig(vocab_size=257, **sizes)).save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="session")
def on_the_hub():
    """As `downloaded`, for a model that transformers loads."""

    def need(name):
        from huggingface_hub import try_to_load_from_cache

        if not try_to_load_from_cache(name, "model.safetensors") and not os.environ.get("CI"):
            pytest.skip(f"{name} is not downloaded; run hf download {name}")
        return name

    return need


@pytest.fixture(scope="session")
def raw(tmp_path_factory):
    """`prepare`'s options for ten training and five val videos. Do not change the files."""
    return write_raw(tmp_path_factory.mktemp("raw"))


@pytest.fixture(scope="session")
def shards(tmp_path_factory, raw):
    return prepare("custom", tmp_path_factory.mktemp("shards"), **raw)


@pytest.fixture(scope="session")
def run(tmp_path_factory, shards, backbone):
    from prvr.train import train

    settings = {"preset": "paper", "epochs": 2, "batch_size": 4, "lr": 1e-2}
    with start_beaten():
        return train(shards, tmp_path_factory.mktemp("runs") / "tiny", backbone=backbone, **settings)


@pytest.fixture(scope="module")
def small_blocks():
    """So that tiny caches are scored in several blocks too."""
    from prvr.model import scores

    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(scores.TILE_FRAMES, "cpu", 12)
        yield


@pytest.fixture(scope="session")
def event_shards(tmp_path_factory):
    """Videos of one to seven events."""
    return prepare(
        "custom", tmp_path_factory.mktemp("shards"), name="events", **write_events(tmp_path_factory.mktemp("raw"))
    )


@pytest.fixture(scope="session")
def srl_run(tmp_path_factory, event_shards, backbone):
    from prvr.train import train

    settings = {"epochs": 2, "batch_size": 3, "lr": 3e-3, "lora_rank": 4, "contextualizer": 1}
    return train(event_shards, tmp_path_factory.mktemp("runs") / "srl", backbone=backbone, **settings)


@pytest.fixture
def fake_gpu():
    import peft  # noqa: F401  # on import it asks about the real GPU
    from fake_cuda import fake_cuda

    from prvr.model import device

    device._default_device.cache_clear()
    with fake_cuda() as gpu:
        yield gpu
    device._default_device.cache_clear()
    device._why_unusable.cache_clear()
