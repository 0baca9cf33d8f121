import shutil
from collections import Counter
from pathlib import Path

import pandas as pd
import pytest
from chat_server import chatting
from support import SHARED, contents, write_jsonl, write_video

from prvr import UserError
from prvr.model.run_folder import read_metrics
from prvr.prep import Dataset, prepare
from prvr.prep.label.answers import clean_answer
from prvr.train import train


@pytest.fixture
def folders():
    for number, name in enumerate(["folding_paper/a", "folding_paper/b", "juggling/a"]):
        write_video(Path(f"clips/{name}.mp4"), seed=number)
    return {"videos": "clips", "from_folders": True}


@pytest.mark.parametrize(
    ("answer", "role", "expected"),
    [
        (" Living room.", "AScn", ("living room", "kept")),
        (" A woman is folding paper. She is wearing glasses.", "Arg0", ("a woman", "cleaned")),
        ("In the image, the action takes place in a gym.\nThere are weights.", "AScn", ("in a gym", "cleaned")),
        ("Paper.", "Arg1", ("paper", "kept")),
        ("Paper.", "AScn", (None, "empty")),
        ("Folding paper.", "Arg1", (None, "empty")),
        ("There is no tool.", "Arg2", (None, "empty")),
        ("", "Arg2", (None, "empty")),
        ("I’m sorry, I can’t identify people.", "Arg0", (None, "refusing")),  # noqa: RUF001
        ("well " * 30, "AMnr", (None, "rambling")),
    ],
)
def test_cleaning(answer, role, expected):
    assert clean_answer(answer, "folding paper", role) == expected


@pytest.mark.shared
def test_the_limit_is_balanced_and_nested():
    def chosen(limit):
        folder = prepare("ksrl", annotations=SHARED / "annotations/kinetics700", limit=limit, manifest_only=True)
        return pd.read_parquet(folder / "events.parquet")

    few, more = chosen(1400), chosen(1500)
    assert set(Counter(few.verb).values()) == {2} and set(Counter(more.verb).values()) == {2, 3}
    assert set(few.video_id) < set(more.video_id) and few.video_id.str.fullmatch(r".{11}_\d{6}_\d{6}").all()


def plausible(question, count):
    return "A child." if "Who" in question else "Kitchen" if "place" in question else "I cannot tell."


def test_a_model_that_refuses_max_tokens_is_asked_its_own_way(folders):
    with chatting(plausible, refusing=["max_tokens", "temperature"]) as site:
        prepare("ksrl", **folders, endpoint=site.url)
    assert sum("max_completion_tokens" in body and "temperature" not in body for _, body in site.requests) == 18


def test_labelling_retries_keeps_every_answer_and_is_marked(folders):
    def flaky(question, count):
        return 503 if count == 1 else 401 if count > 9 else plausible(question, count)

    with chatting(flaky) as site, pytest.raises(UserError, match="answered 401"):
        prepare("ksrl", **folders, endpoint=site.url, labeller="some/model")
    with pytest.raises(UserError, match="not fully packed"):
        Dataset("shards/ksrl")
    kept = Path("shards/ksrl/answers.jsonl").read_text()
    Path("shards/ksrl/answers.jsonl").write_text(kept + '{"labeller": "some/mo')
    with chatting(plausible) as site:
        dataset = Dataset(prepare("ksrl", **folders, endpoint=site.url, labeller="some/model"))
        assert len(site.requests) == 18 - kept.count("answer")
        before = contents("shards/ksrl")
        assert contents(prepare("ksrl", **folders, endpoint=site.url, labeller="some/model")) == before
    path, body = site.requests[0]
    assert path == "/v1/chat/completions" and body["messages"][0]["content"][0]["image_url"]["url"].startswith("data:")
    split = dataset.split("train")
    assert "In this photo, the action is folding paper, the actor is a child, scene is kitchen" in set(
        split.queries.text
    )
    assert "model-labelled by some/model" in split.describe()["protocol"]
    assert (dataset.info["answers"], dataset.sampling.frames) == ({"kept": 6, "refusing": 12}, 4)
    with pytest.raises(UserError, match="was labelled by some/model"):
        prepare("ksrl", **folders, endpoint=site.url, labeller="other/model")


def test_imported_labels_train_jointly_with_other_events(folders, event_shards, backbone):
    rows = [{"video": f"folding_paper/{name}.mp4", "verb": "fold", "roles": {"folder": name}} for name in "ab"]
    ksrl = prepare("ksrl", **folders, labels=write_jsonl(Path("mine.jsonl"), rows))
    assert Dataset(ksrl).info["labels"] == "imported from mine.jsonl"
    run = train([ksrl, event_shards], backbone=backbone, epochs=1, contextualizer=1)
    assert run == Path("runs/ksrl+events") and read_metrics(run)[-1]["events"] == 14


@pytest.mark.shared
@pytest.mark.weights
def test_a_real_small_model_labels_a_real_clip():
    Path("clips/lifting weights").mkdir(parents=True)
    shutil.copy(SHARED / "videos/activitynet/v_GGSY1Qvo990.mp4", "clips/lifting weights")
    folder = prepare("ksrl", videos="clips", from_folders=True, labeller="HuggingFaceTB/SmolVLM-256M-Instruct")
    assert "gym" in Dataset(folder).split("train").queries.text[0]
