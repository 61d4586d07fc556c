"""What is decided about a run before its corpus is read."""

import pytest

import t2t
from t2t.backends import multihost
from t2t.runs.run_folder import Run
from t2t.training.plan import Fork, plan
from tests import toys


def test_a_plan_says_where_a_run_starts_and_writes_nothing(finished_run, config_file, tmp_path):
    config, before = t2t.load_config(config_file), toys.contents(finished_run)
    new = Run(tmp_path / "new")
    plans = [
        plan(config, new),
        plan(config, Run(finished_run)),
        plan(config, new, Fork.parse(f"{finished_run}:250")),
    ]
    assert [(each.kind, each.step, each.earlier and each.earlier.folder) for each in plans] == [
        ("fresh", 0, None),
        ("resumed", 300, finished_run),
        ("forked", 250, finished_run),
    ]
    assert toys.contents(finished_run) == before and not new.folder.exists()


def test_another_host_takes_the_first_host_s_config_but_keeps_its_own_paths(
    finished_run, config_file, monkeypatch
):
    sent = []
    monkeypatch.setattr(multihost, "broadcast", lambda decide: sent.append(decide()) or sent[0])
    first = plan(t2t.load_config(config_file, f"train.init={finished_run}", "data.vocab_size=999"))

    monkeypatch.setattr(multihost, "is_leader", lambda: False)
    monkeypatch.setattr(multihost, "broadcast", lambda decide: sent[0])
    monkeypatch.setattr("t2t.training.plan.describe", pytest.fail)
    own = f"train.init={finished_run}/model", "data.vocab_size=999", "data.train=/mounted/train"
    other = plan(t2t.load_config(config_file, *own))
    assert other.config.data.vocab_size == first.config.data.vocab_size < 999
    assert other.config.data.train == "/mounted/train" != first.config.data.train
