"""The benchmark's commands run. Their times are not tested."""

import sys

from bench import main, models, small_calls


def test_small_calls_are_built_checked_and_timed(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(small_calls, "CALLS", {"getitem": small_calls.CALLS["getitem"]})
    for command in ("build", "run"):
        monkeypatch.setattr(sys, "argv", ["small_calls", command, str(tmp_path)])
        small_calls.main()
    assert capsys.readouterr().out.startswith("getitem: ours")


def test_each_model_takes_turns_with_its_peers(monkeypatch):
    monkeypatch.setattr(models, "_steps", dict.fromkeys(["eager", "ours", "inductor"], list))
    assert [*models.measure("cpu")] == ["eager", "ours", "inductor"]


def test_the_names_of_workloads_are_distinct():
    names = [name for suite in main.SUITES.values() for name in suite]
    assert len(names) == len(set(names))
