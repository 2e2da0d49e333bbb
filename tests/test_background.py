import operator
import sys
import time
from functools import partial

from regraft.background import meanwhile


def test_finished_results_are_kept_and_slow_ones_are_not_waited_for(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("print('Welcome', flush=True)")
    monkeypatch.setattr(sys, "path", [tmp_path, *sys.path])
    marks = [tmp_path / "first", tmp_path / "second"]
    calls = [partial(print, "noise", flush=True), *(partial(pow, 2, n) for n in range(1, 4))]
    calls += [mark.touch for mark in marks] + [partial(time.sleep, 600)] * 2

    with meanwhile(operator.call, calls, processes=2) as finished:
        while not all(mark.exists() for mark in marks):
            time.sleep(0.01)

    assert [finished[index] for index in range(4)] == [None, 2, 4, 8]
    assert max(finished) < 6


def test_a_helper_that_cannot_start_only_costs_its_results(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "executable", str(tmp_path / "python"))
    with meanwhile(abs, [-1], processes=1) as finished:
        pass
    assert finished == {}
