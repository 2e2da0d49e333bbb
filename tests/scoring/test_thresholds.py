import numpy as np
import pytest
from sklearn.metrics import f1_score

import regraft
from regraft.scoring.thresholds import for_accuracy, for_f1, for_recall


def test_a_recall_threshold_holds_on_new_images_on_average():
    random = np.random.default_rng(0)
    recalls = [1 - for_recall(random.random(30), 0.9) for _ in range(2000)]  # uniform, so exact
    assert 0.9 <= np.mean(recalls) < 0.92


def test_an_accuracy_threshold_is_the_lowest_that_meets_the_need():
    confidences = np.linspace(1, 0.5, 101)
    right = np.arange(101) < 80
    assert for_accuracy(confidences, right, 0.95) == confidences[82]
    assert for_accuracy(confidences, right, 0.5) == 0


def test_f1_thresholds_are_the_best_there_are():
    random = np.random.default_rng(0)
    truth = random.random((80, 1)) < 0.3
    probabilities = 0.2 * truth + 0.5 * random.random(truth.shape)
    best = max(f1_score(truth, probabilities >= t) for t in probabilities.ravel())
    assert f1_score(truth, probabilities >= for_f1(truth, probabilities)) == best


@pytest.fixture(scope="module")
def overlapping():
    random = np.random.default_rng(0)

    def shades(count):
        levels = random.normal(np.repeat([110, 130], count), 12)
        pixels = levels[:, None, None] + random.normal(0, 4, (2 * count, 16, 16))
        return pixels.astype(np.uint8), np.repeat(["good", "defect"], count)

    return {"train": shades(200), "test": shades(200)}


def test_a_needed_recall_is_stored_applied_and_costed(fit, overlapping):
    run = fit(overlapping, min_recall={"defect": 0.97})
    cost, defect = run.metrics.decisions.thresholds["defect"], run.metrics.per_class["defect"]
    answers = [p.label for p in regraft.load(run).predict(overlapping["test"][0][200:])]

    assert defect.recall > 0.93 > cost.plain_recall
    assert defect.precision < cost.plain_precision
    assert answers.count("defect") / 200 == pytest.approx(defect.recall, abs=0.02)
    with pytest.raises(regraft.InputError, match='did you mean "defect"'):
        fit(overlapping, min_recall={"defects": 0.9})


def test_unsure_answers_buy_accuracy_on_the_rest(fit, overlapping):
    run = fit(overlapping, min_accuracy=0.92)
    cost = run.metrics.decisions
    answers = [p.label for p in run.predict(overlapping["test"][0])]

    assert cost.accuracy_when_sure > 0.87 > cost.plain_accuracy
    assert answers.count(None) / 400 == pytest.approx(cost.unsure, abs=0.03)
    assert run.metrics.ece < 0.07
