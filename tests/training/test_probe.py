import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression

from regraft.recipe.schema import Probe
from regraft.scoring.task import Task
from regraft.training.linear import Problem, best_head
from regraft.training.solver import Solver


def blobs(rows, width, classes=3, seed=0):
    random = np.random.default_rng(seed)
    labels = np.arange(rows) % classes
    features = random.normal(size=(classes, width))[labels] + 2 * random.normal(size=(rows, width))
    return features.astype(np.float32), labels


@pytest.mark.parametrize(("rows", "width"), [(60, 200), (300, 10)])
def test_each_subset_gets_scikit_learns_solution(rows, width):
    features, labels = blobs(rows, width)
    features = (features - features.mean(0)) / np.sqrt(features.var(0).sum())
    subsets = torch.stack([torch.arange(rows) < rows // 2, torch.ones(rows, dtype=bool)], dim=1)

    solver = Solver(torch.from_numpy(features), torch.from_numpy(labels), 3)
    solution = solver.solve(subsets.float(), penalty=0.1)

    for index, chosen in enumerate(subsets.T.numpy()):
        theirs = LogisticRegression(C=10, tol=1e-8, max_iter=1000).fit(
            features[chosen], labels[chosen]
        )
        logits = torch.from_numpy(features) @ solver.weights_on_features(solution, index).T
        ours = (logits + solution.biases[index]).softmax(1)
        assert np.abs(ours.numpy() - theirs.predict_proba(features)).max() < 0.01


def head_for(features, widths, labels):
    problem = Problem(features, widths, labels, Task(), 3, np.arange(len(labels)) // 3 % 5)
    return best_head(problem, Probe(), np.zeros(3), seed=0)


def test_cross_validation_uses_earlier_depths_only_where_they_help():
    signal, labels = blobs(150, 30)
    noise = np.random.default_rng(1).normal(size=(150, 300)).astype(np.float32)

    assert head_for(np.hstack([signal, noise]), [30, 300], labels).depth_weight == 0
    assert head_for(np.hstack([noise, signal]), [300, 30], labels).depth_weight == 1


def test_held_out_logits_never_saw_their_labels():
    noise = np.random.default_rng(0).normal(size=(150, 400)).astype(np.float32)
    labels = np.arange(150) % 3
    head = head_for(noise, [400], labels)

    assert (head.logits(noise).argmax(1) == labels).mean() > 0.9
    assert (head.held_logits.argmax(1) == labels).mean() < 0.45


def test_a_nearly_dead_channel_is_not_magnified():
    features, labels = blobs(90, 20)
    features[:, 0] *= 1e-5
    scale = head_for(features, [20], labels).scale
    assert scale[0] < 6 * scale.median()
