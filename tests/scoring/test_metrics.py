import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, softmax
from scipy.stats import binomtest
from sklearn import metrics as sk

from regraft.report.findings import about_accuracy
from regraft.scoring.calibration import LOWEST, fit_temperature
from regraft.scoring.metrics import compute_metrics, wilson_interval
from regraft.scoring.scores import Role, Scores
from regraft.scoring.task import UNSURE, Task


def measured(logits, labels, task=Task()):  # noqa: B008
    scores = Scores.of(task, Role.HELD_OUT, np.arange(len(labels)), labels, logits)
    return compute_metrics(scores, [str(i) for i in range(scores.probabilities.shape[1])], "test")


@given(st.integers(0, 10**6), st.integers(2, 9), st.integers(0, 80))
def test_single_label_metrics_equal_scikit_learns(seed, classes, extra):
    random = np.random.default_rng(seed)
    labels = np.concatenate([np.arange(classes), random.integers(classes, size=extra)])
    logits = random.normal(size=(len(labels), classes)) + np.eye(classes)[labels]
    answers, probabilities = logits.argmax(1), softmax(logits, axis=1)

    ours = measured(logits, labels)

    assert ours.accuracy == pytest.approx(sk.accuracy_score(labels, answers))
    assert ours.balanced_accuracy == pytest.approx(sk.balanced_accuracy_score(labels, answers))
    assert ours.loss == pytest.approx(sk.log_loss(labels, probabilities))
    table = [(c.precision, c.recall, c.f1, c.support) for c in ours.per_class.values()]
    assert np.allclose(
        np.transpose(table), sk.precision_recall_fscore_support(labels, answers, zero_division=0)
    )
    for average in ("macro", "weighted"):
        theirs = sk.precision_recall_fscore_support(
            labels, answers, average=average, zero_division=0
        )
        assert list(vars(getattr(ours, average)).values()) == pytest.approx(theirs[:3])
    top5 = pytest.approx(sk.top_k_accuracy_score(labels, logits, k=5)) if classes > 5 else None
    assert ours.top5_accuracy == top5


@given(st.integers(0, 10**6), st.integers(2, 6))
def test_multi_label_metrics_equal_scikit_learns(seed, classes):
    random = np.random.default_rng(seed)
    labels = np.vstack([np.eye(classes, dtype=bool), random.random((30, classes)) < 0.3])
    logits = (random.normal(size=labels.shape) + labels).round(1) + 0.01  # with ties

    ours = measured(logits, labels, Task("multi-label"))

    assert ours.mean_average_precision == pytest.approx(sk.average_precision_score(labels, logits))
    assert ours.macro.f1 == pytest.approx(sk.f1_score(labels, logits > 0, average="macro"))
    assert ours.accuracy == pytest.approx(sk.accuracy_score(labels, logits > 0))
    assert ours.loss == pytest.approx(sk.log_loss(labels.ravel(), expit(logits.ravel())))


def test_confidence_and_calibration_error_by_hand():
    logits = np.log([[0.9, 0.1], [0.9, 0.1], [0.3, 0.7], [0.62, 0.38]])
    ours = measured(logits, np.array([0, 1, 1, 0]))

    assert ours.ece == pytest.approx((2 * 0.4 + 0.3 + 0.38) / 4)
    assert ours.per_class["0"].mean_confidence == pytest.approx(0.76)


def test_a_class_without_images_has_no_recall_and_does_not_lower_the_means():
    ours = measured(np.eye(3)[[0, 1]], np.array([0, 1]))
    assert (ours.per_class["2"].recall, ours.balanced_accuracy) == (None, 1.0)


@given(st.integers(1, 500), st.floats(0, 1))
def test_the_interval_equals_scipys(trials, share):
    successes = int(share * trials)
    expected = binomtest(successes, trials).proportion_ci(method="wilson")
    assert wilson_interval(successes, trials) == pytest.approx(tuple(expected), abs=1e-6)


def test_one_logit_is_the_second_classs():
    assert Task().probabilities(np.array([[2.0]]))[0] == pytest.approx([expit(-2), expit(2)])


def test_thresholds_go_before_the_likeliest_class_and_before_doubt():
    task = Task(thresholds=(None, None, 0.2), unsure_below=0.6)
    probabilities = np.array([[0.7, 0.2, 0.1], [0.7, 0.05, 0.25], [0.5, 0.4, 0.1], [0.4, 0.3, 0.3]])
    assert task.decide(probabilities).tolist() == [0, 2, UNSURE, 2]


def test_the_temperature_undoes_overconfidence():
    random = np.random.default_rng(0)
    logits = 2 * random.normal(size=(5000, 4))
    labels = (logits + random.gumbel(size=logits.shape)).argmax(1)
    assert fit_temperature(Task(), 3 * logits, labels) == pytest.approx(3, rel=0.05)


def test_a_set_without_mistakes_does_not_drive_the_temperature_to_zero():
    labels = np.arange(20) % 2
    temperature = fit_temperature(Task(), np.eye(2)[labels], labels)

    assert temperature > LOWEST * 2
    assert 0.9 < expit(1 / temperature) < 0.99


def test_the_interval_of_balanced_accuracy_covers_the_truth_with_a_rare_class():
    random, labels = np.random.default_rng(0), np.repeat([0, 1, 2], [300, 40, 6])
    recalls, covered = np.array([0.9, 0.7, 0.5]), []
    for _ in range(200):
        answers = (labels + (random.random(len(labels)) > recalls[labels])) % 3
        low, high = measured(np.eye(3)[answers], labels).mean_recall_interval
        covered.append(low <= recalls.mean() <= high)
    assert 0.9 < np.mean(covered) < 1


@pytest.mark.parametrize(("found", "is_guessing"), [(7, False), (5, True)])
def test_a_model_that_finds_each_class_is_not_said_to_guess(found, is_guessing):
    labels = np.repeat([0, 1], [900, 100])
    answers = np.where(np.arange(1000) % 10 < found, labels, 1 - labels)
    problems = [finding.problem for finding in about_accuracy(measured(np.eye(2)[answers], labels))]
    assert any("guessing" in problem for problem in problems) == is_guessing


@pytest.mark.parametrize(("role", "reaches"), [(Role.OUT_OF_FOLD, True), (Role.HELD_OUT, False)])
def test_only_out_of_fold_is_a_score_under_chance_not_believed(role, reaches):
    labels = np.arange(400) % 2
    answers = np.where(np.arange(400) < 100, labels, 1 - labels)
    scores = Scores.of(Task(), role, np.arange(400), labels, np.eye(2)[answers])
    metrics = compute_metrics(scores, ["a", "b"])

    assert metrics.accuracy == 0.25
    for low, high in (metrics.accuracy_interval, metrics.mean_recall_interval):
        assert low < 0.25
        assert high == 0.5 if reaches else high < 0.3
