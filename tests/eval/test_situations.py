import json
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from pycocoevalcap.cider.cider import Cider
from support import SHARED, command, vidsitu_events

from prvr import UserError
from prvr.cache import build_cache
from prvr.eval import situations
from prvr.eval.role_metrics import Prediction, role_metrics, verb_metrics
from prvr.manifests.benchmark_readers import read_vidsitu
from prvr.manifests.events import Event
from prvr.model.run_folder import read_metrics
from prvr.train import train_situations

VIDSITU = SHARED / "annotations/vidsitu"


@pytest.mark.shared
def test_verb_metrics_on_the_real_votes():
    infos = json.loads((VIDSITU / "vinfo_valid_lb.json").read_text())
    votes = [each for info in infos for each in info["vbid_lst"].values()]
    told = [[Event("", votes=each)] for each in votes]
    own = verb_metrics(
        [Prediction([verb for verb, _ in Counter(each[:10]).most_common(5)], {}) for each in votes], told
    )
    assert own == {"Acc@1": 100, "Acc@5": 100, "Recall@5": 100}

    common = ["speak.01", "talk.01", "walk.01", "look.01", "stare.01"]
    agreed = Counter(verb for each in votes for verb in set(each[:10]) if each[:10].count(verb) > 1)
    assert verb_metrics([Prediction(common, {})] * len(votes), told) == pytest.approx(
        {
            "Acc@1": 100 * np.mean(["speak.01" in each[:10] for each in votes]),
            "Acc@5": 100 * np.mean([bool(set(common) & set(each[:10])) for each in votes]),
            "Recall@5": 100 * 5 / sum(count > 9 for count in agreed.values()),
        }
    )
    late = next(each for each in votes if set(each[10:]) - set(each[:10]))
    assert (
        verb_metrics([Prediction(list(set(late[10:]) - set(late[:10])), {})], [[Event("", votes=late)]])["Acc@5"] == 0
    )


@pytest.mark.shared
def test_role_metrics_on_the_real_references():
    events = [record.event for record in read_vidsitu(VIDSITU / "vsann_valid_lb.sample.json", None)]
    told = [events[number::5] for number in range(5)]
    told += [[replace(event, verb_id=event.verb)] for event in list(vidsitu_events().values())[:300]]
    guesses = [Prediction([], {role.role: role.text for role in each[0].roles[1:]}) for each in [*told[1:], told[0]]]

    items = [
        (
            each[0].verb_id,
            role.role,
            guess.roles.get(role.role, ""),
            [{r.role: r.text for r in e.roles}[role.role] for e in each],
        )
        for guess, each in zip(guesses, told)
        for role in each[0].roles
        if role.role in ("Arg0", "Arg1", "Arg2", "ALoc", "AScn")
    ]

    def cider(chosen):
        return (
            100
            * Cider().compute_score({n: x[3] for n, x in enumerate(chosen)}, {n: [x[2]] for n, x in enumerate(chosen)})[
                0
            ]
        )

    result = role_metrics(guesses, told)
    assert len(items[0][3]) == 3 and 0 < result["CIDEr"] == pytest.approx(cider(items))
    for name, key in {"CIDEr_by_verb": 0, "CIDEr_by_role": 1}.items():
        groups = [[item for item in items if item[key] == value] for value in {item[key] for item in items}]
        assert result[name] == pytest.approx(np.mean(list(map(cider, groups))))
    exact = [Prediction([], {role.role: role.text for role in each[0].roles}) for each in told]
    assert role_metrics(exact, told)["ROUGE-L"] == pytest.approx(100)
    assert role_metrics([Prediction([], {})] * len(told), told)["CIDEr"] == 0


@pytest.mark.parametrize("adapted", [True, False])
def test_a_head_learns_its_events_and_writes_them_with_their_times(
    srl_run, event_shards, backbone, run, adapted, capsys
):
    model = {"run": srl_run} if adapted else {"shards": event_shards, "backbone": backbone}
    build_cache("train.h5", split="train", **model), build_cache("val.h5", **model)
    settings = "--epochs 40 --lr 3e-3 --set width=32 --set layers=1 --set dropout=0"
    assert command(f"prvr-train --recipe situations --cache train.h5 --val-cache val.h5 --out head {settings}") == 0
    seen = situations(build_cache("train.h5"), "head/last.safetensors")
    assert seen["Acc@1"] > 60 and seen["ROUGE-L"] > 90

    capsys.readouterr()
    assert command("prvr-eval situations --cache val.h5 --head head --json") == 0
    assert json.loads(capsys.readouterr().out)["CIDEr"] == max(line["CIDEr"] for line in read_metrics(Path("head"))[1:])
    rows = [json.loads(line) for line in Path("situations.jsonl").read_text().splitlines()]
    assert [row["start"] for row in rows if row["video"] == "e8"] == [0, 0.5, 1, 1.5, 2, 2.5, 3]
    assert rows[0]["roles"]["AScn"] == "sea"


def test_caches_must_suit_each_other_and_the_head(srl_run, event_shards, backbone, run):
    build_cache("train.h5", run=srl_run, split="train"), build_cache("val.h5", run=srl_run)
    plain = build_cache("plain.h5", shards=event_shards, backbone=backbone)
    for val, message in {
        "plain.h5": "differ in model",
        "train.h5": "share videos",
    }.items():
        with pytest.raises(UserError, match=message):
            train_situations("train.h5", val, width=8)
    with pytest.raises(UserError, match="no events"):
        train_situations(build_cache("a.h5", run=run, split="train"), build_cache("b.h5", run=run), width=8)
    with pytest.raises(UserError, match="the head's model"):
        situations(plain, train_situations("train.h5", "val.h5", width=8, epochs=1))
