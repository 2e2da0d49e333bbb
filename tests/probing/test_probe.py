from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression

import regraft
from pictures import noise
from regraft.probing import linear, probe
from regraft.probing.linear import Problem, best_head
from regraft.probing.solver import Solver
from regraft.probing.streaming import passes_for, streamed_head
from regraft.recipe.schema import Probe
from regraft.runtime import features as feature_passes
from regraft.scoring.task import Task


def blobs(rows, width, classes=3, seed=0):
    random = np.random.default_rng(seed)
    labels = np.arange(rows) % classes
    features = random.normal(size=(classes, width))[labels] + 2 * random.normal(size=(rows, width))
    return features.astype(np.float32), labels


@pytest.mark.parametrize("head", ["pooled", "patches"])
@pytest.mark.slow
def test_a_few_uneven_groups_do_not_score_far_below_chance(fit, head):
    """Each head would favour the class that its own fold lacks."""
    sizes = [90, 12, 12, 6] * 2
    names = np.repeat(np.arange(8), sizes)
    rows = []
    for number, (pixels, group) in enumerate(zip(noise(240, 32, 0), names, strict=True)):
        Image.fromarray(pixels).save(f"{number}.png")
        rows.append(f"{number}.png,{'ab'[group // 4]},g{group}")
    Path("a.csv").write_text("\n".join(["path,label,batch", *rows]))
    settings = {"head.kind": head, "data.guess_groups": False}
    run = fit("a.csv", labels="label", group="batch", settings=settings)

    assert run.metrics.role == "out of fold"
    assert 0.38 < run.metrics.accuracy < 0.62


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


def test_mirrored_views_are_learned_from_only_where_they_help():
    features, labels = blobs(60, 40)
    problem = Problem(features, [40], labels, Task(), 3, np.arange(60) // 3 % 5)
    second_look = blobs(120, 40)[0][60:]
    plain, helped, misled = (
        best_head(problem, Probe(), np.zeros(3), 0, mirrored)
        for mirrored in (None, second_look, np.roll(second_look, 1, axis=0))
    )

    assert not torch.equal(helped.weight, plain.weight)
    assert np.array_equal(helped.held_rows, plain.held_rows)
    assert torch.equal(misled.weight, plain.weight)


def test_many_classes_choose_their_settings_on_some_and_are_all_learned():
    features, labels = blobs(1200, 150, classes=200)
    problem = Problem(features, [150], labels, Task(), 200, np.arange(1200) // 200 % 5)
    head = best_head(problem, Probe(), np.zeros(200), seed=0)
    assert (head.held_logits.argmax(1) == labels[head.held_rows]).mean() > 0.7


def test_a_streamed_head_is_about_as_good_as_a_solved_one():
    features, labels = blobs(12_000, 20, classes=8)
    features *= np.geomspace(0.01, 10, 20, dtype=np.float32)
    sample = Problem(features[:500], [20], labels[:500], Task(), 8, np.zeros(500, int))
    chunks = [(features[i : i + 2000], labels[i : i + 2000]) for i in range(0, 10_000, 2000)]

    head = streamed_head(sample, 0, 0.02, chunks * passes_for(10_000), 10_000, torch.device("cpu"))
    scaled = features / features.std(0)
    theirs = LogisticRegression().fit(scaled[:10_000], labels[:10_000])

    accuracy = (head.logits(features[10_000:]).argmax(1) == labels[10_000:]).mean()
    assert accuracy > theirs.score(scaled[10_000:], labels[10_000:]) - 0.01


@pytest.mark.slow
def test_features_beyond_memory_are_streamed_whatever_the_cache_holds(fit, photos, monkeypatch):
    held_at_once, real = [], feature_passes.Features.of
    monkeypatch.setattr(probe, "MOST_VALUES", 40 * 256)
    monkeypatch.setattr(feature_passes, "CHUNK_ROWS", 8)
    monkeypatch.setattr(
        feature_passes.Features,
        "of",
        lambda self, rows, name: held_at_once.append(len(rows)) or real(self, rows, name),
    )
    cached = fit(photos)
    monkeypatch.setenv("REGRAFT_CACHE_GB", "0")
    regraft.cache(clear=True)

    assert cached.metrics.accuracy == 1
    assert max(held_at_once) <= 30
    assert fit(photos).metrics == cached.metrics
    assert not regraft.inspect(
        photos, settings={"model.name": cached.recipe.model.name, "input.size": 32}
    ).strong_suspects


def test_a_cached_head_is_the_solved_one_and_only_for_the_same_problem(monkeypatch):
    features, labels = blobs(90, 30)
    solved = head_for(features, [10, 20], labels)
    monkeypatch.setattr(linear, "_CACHED_FROM", 0)
    head_for(features, [10, 20], labels)
    monkeypatch.setattr(linear, "Solver", Mock(side_effect=LookupError))

    cached = head_for(features, [10, 20], labels)
    torch.testing.assert_close(cached.state, solved.state, rtol=0, atol=0)
    assert np.array_equal(cached.held_logits, solved.held_logits)
    assert cached.describe() == solved.describe()
    for other in (
        (features + np.eye(90, 30, dtype=np.float32), [10, 20], labels),
        (features, [20, 10], labels),
        (features, [10, 20], labels[::-1].copy()),
    ):
        with pytest.raises(LookupError):
            head_for(*other)
