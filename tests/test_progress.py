from regraft.display import progress
from regraft.events import Progress, emit


def test_a_log_is_told_how_far_a_job_has_come(monkeypatch, capsys):
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_LINES", -1)

    with progress.showing_progress():
        for done in range(1, 6):
            emit(Progress("Reading", done, 10))

    assert "Reading: 5 of 10, " in capsys.readouterr().err
