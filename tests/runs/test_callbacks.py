"""Callbacks hear a run's events, and can stop its training."""

from pathlib import Path

import pytest

import regraft
from regraft.events import Epoch, Note, RunFinished, RunningLoss, RunStarted

TRAINS = {"train.epochs": 4, "train.batch_size": 8, "train.log_every": 1, "train.must_win": False}


def stop_at(is_time):
    def callback(event):
        if is_time(event):
            raise regraft.StopTraining

    return callback


def places(run):
    return [(epoch.stage, epoch.epoch) for epoch in run.history]


def test_a_callback_hears_the_run_in_order_and_finds_its_files(fit, photos):
    heard, scores = [], []

    def read(event):
        if isinstance(event, RunFinished):
            scores.append(regraft.Run(event.folder).metrics.accuracy)

    run = fit(photos, epochs=1, callbacks=[heard.append, read])
    main = [event for event in heard if isinstance(event, RunStarted | Epoch | RunFinished)]

    assert main == [RunStarted(run.folder), *run.history, RunFinished(run.folder)]
    assert scores == [run.metrics.accuracy]


@pytest.mark.parametrize(
    ("is_time", "epochs", "steps"),
    [
        (lambda event: True, 0, 0),
        (lambda event: isinstance(event, RunningLoss) and event.step == 2, 1, 2),
        (lambda event: isinstance(event, Epoch) and event.epoch == 2, 2, None),
    ],
    ids=["before training", "within an epoch", "after an epoch"],
)
def test_a_stopped_run_is_finished_and_says_so(fit, photos, is_time, epochs, steps):
    heard = []
    wild = TRAINS | {"train.lr": 0.1, "train.keep": "last"}
    run = fit(photos, settings=wild, callbacks=[stop_at(is_time), heard.append])
    losses = [event for event in heard if isinstance(event, RunningLoss)]

    assert places(run) == [(0, 0), *((1, epoch + 1) for epoch in range(epochs))]
    assert steps is None or len(losses) == steps
    assert run.metrics.accuracy == 1  # the probe's, which these wild steps do not beat
    assert Note("A callback stopped the training.") in heard
    assert "A callback stopped" in Path(run.folder, "report.html").read_text("utf-8")
    assert regraft.evaluate(run, photos, progress=False).loss == pytest.approx(
        run.metrics.loss, abs=1e-3
    )


def test_a_first_stage_that_is_stopped_keeps_what_it_has_learned(fit, photos):
    run = fit(photos, recipe="retrain", settings=TRAINS, callbacks=[stop_at(lambda event: True)])
    assert (places(run), run.model.spec.architecture.tuned) == ([(0, 1)], True)


def test_a_callback_that_fails_leaves_a_run_to_resume(fit, photos):
    def fail(event):
        if isinstance(event, Epoch) and event.epoch == 2:
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        fit(photos, out="run", epochs=2, callbacks=[fail])
    assert places(fit(photos, out="run", epochs=2, resume=True)) == [(0, 0), (1, 1), (1, 2)]


@pytest.mark.slow
def test_every_process_stops_and_only_the_main_one_calls(fit, photos):
    heard = []
    stop = stop_at(lambda event: isinstance(event, RunningLoss) and event.step == 2)
    run = fit(photos, settings=TRAINS, devices=2, callbacks=[stop, heard.append])

    assert places(run) == [(0, 0), (1, 1)]
    assert [event.step for event in heard if isinstance(event, RunningLoss)] == [1, 2]


@pytest.mark.parametrize(
    "keywords", [{"callbacks": ["stop"]}, {"callbacks": [Note]}, {"progress": print}]
)
def test_what_would_never_be_called_is_refused(fit, photos, keywords):
    with pytest.raises(regraft.InputError, match="`callbacks`"):
        fit(photos, **keywords)
