"""Logged runs, read back with TensorBoard and MLflow themselves."""

import os
from pathlib import Path

import pytest

import regraft
from regraft.events import Epoch, Note


@pytest.fixture
def mlflow(monkeypatch, tmp_path):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path.as_posix()}/mlflow.db")
    from regraft.tracking.mlflow import mlflow

    assert os.environ["MLFLOW_DISABLE_TELEMETRY"] == "true"
    return mlflow


def fail_in_second_epoch(event):
    if isinstance(event, Epoch) and event.epoch == 2:
        raise ZeroDivisionError


def failed_and_resumed(fit, photos, **keywords):
    keywords |= {"out": "run", "epochs": 2}
    with pytest.raises(ZeroDivisionError):
        fit(photos, callbacks=[fail_in_second_epoch], **keywords)
    return fit(photos, resume=True, **keywords)


def test_tensorboard_has_the_history_and_the_result_even_after_resuming(fit, photos):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    run = failed_and_resumed(fit, photos, log="TensorBoard")
    found = EventAccumulator("run/tensorboard").Reload()
    losses = {point.step: point.value for point in found.Scalars("validation/loss")}

    assert losses == pytest.approx(dict(enumerate(e.validation_loss for e in run.history)))
    assert found.Scalars("held_out/loss")[0].value == pytest.approx(run.metrics.loss)
    assert b"    epochs = 2" in found.Tensors("recipe/text_summary")[0].tensor_proto.string_val[0]


@pytest.mark.slow
def test_mlflow_has_one_run_with_the_settings_the_history_and_the_result(fit, photos, mlflow):
    run = failed_and_resumed(fit, photos, log=["mlflow"], min_recall={"red": 0.5})
    (found,) = mlflow.search_runs(output_format="list")
    losses = mlflow.MlflowClient().get_metric_history(found.info.run_id, "train/loss")

    assert (found.info.run_name, found.info.status) == ("run", "FINISHED")
    assert found.data.params["stages.1.epochs"] == "2"
    assert found.data.params["decisions.min_recall"] == "{'red': 0.5}"
    assert {m.step: m.value for m in losses} == dict(enumerate(e.train_loss for e in run.history))
    assert found.data.metrics["held_out/accuracy"] == run.metrics.accuracy


def test_an_open_mlflow_run_gets_a_child_and_is_left_open(fit, photos, mlflow):
    with mlflow.start_run() as mine:
        mlflow.log_param("seed", 42)
        run = fit(photos, log="mlflow")
        assert mlflow.active_run().info.run_id == mine.info.run_id
    child = mlflow.get_run((run.folder / "mlflow-run.txt").read_text())

    assert child.data.tags["mlflow.parentRunId"] == mine.info.run_id
    assert child.data.metrics["held_out/loss"] == run.metrics.loss


@pytest.mark.slow
def test_an_mlflow_that_cannot_be_reached_is_refused_at_once(fit, photos, mlflow, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "nonsense://store")
    with pytest.raises(regraft.InputError, match="MLFLOW_TRACKING_URI"):
        fit(photos, log="mlflow")
    assert not Path("runs").exists()


def test_a_tracker_that_fails_does_not_cost_the_run(fit, photos, events, monkeypatch):
    monkeypatch.setattr("torch.utils.tensorboard.SummaryWriter.add_scalar", lambda *_: 1 / 0)
    run = fit(photos, log="tensorboard")
    said = [e.text for e in events if isinstance(e, Note) and "has failed" in e.text]

    assert run.metrics.accuracy == 1
    assert len(said) == 1


def test_a_wrong_name_or_a_missing_extra_is_explained(fit, photos, monkeypatch):
    with pytest.raises(regraft.InputError, match='did you mean "mlflow"'):
        fit(photos, log="ml-flow")
    monkeypatch.setattr("regraft.tracking.find_spec", lambda _: None)
    with pytest.raises(regraft.InputError, match=r"regraft\[mlflow\]"):
        fit(photos, log="mlflow")
