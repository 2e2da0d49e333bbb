"""Trials on real small models. Speeds are given, so that no test reads the clock."""

import json
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from PIL import Image

import regraft
from pictures import noise, picture, placed, specked, thing
from regraft.data.catalog import Catalog
from regraft.data.listing import Split
from regraft.data.scan import scan
from regraft.data.sources import read_source
from regraft.events import Note
from regraft.images.framing import Framing
from regraft.planning import invariance, planner, selection, speeds
from regraft.planning.speeds import Speed

APART = {"data.guess_groups": False}


@pytest.fixture(autouse=True)
def _known_speeds(monkeypatch):
    """Training is so slow that it gets only a few epochs."""

    def measure(entry, architecture, device, use, side, layers):
        return Speed(1.5e-5 if use == "training" else 2e-7, 2)

    monkeypatch.setattr(speeds, "_measure", measure)


@pytest.fixture
def fit(tiny_resnet):
    return partial(regraft.fit, model=tiny_resnet, settings=APART, device="cpu", progress=False)


@pytest.fixture
def samples(monkeypatch):
    """The Catalog of each sample that trials are run on."""
    seen = []

    class Watched(planner.Trials):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            seen.append(self.catalog)

    monkeypatch.setattr(planner, "Trials", Watched)
    return seen


@pytest.fixture
def planned(fit, monkeypatch):
    """Like `fit`, but it stops at the plan, and gives that and the record of its trials."""
    make_plan = planner.make_plan

    def stop(*given):
        raise InterruptedError(make_plan(*given))

    def plan(*given, **options):
        with pytest.raises(InterruptedError) as stopped:
            fit(*given, **options)
        return stopped.value.args[0]

    monkeypatch.setattr("regraft.clock.now", lambda: 0.0)  # a busy machine must not cost epochs
    monkeypatch.setattr(planner, "make_plan", stop)
    return plan


@pytest.fixture
def scripted(monkeypatch):
    """Set each head's mean loss, and the first trial's loss and score. Gives the heads tried."""
    probe, random, kinds = planner.Trials.probe, np.random.default_rng(0), []

    def script(by_head, first, score=0.5):
        def pretend(trials, recipe):
            kinds.append(recipe.head.kind)
            scatter = random.normal(0, 0.1, trials.images)
            losses = (by_head[kinds[-1]] if trials.done else first) + scatter - scatter.mean()
            if not trials.done:
                real = probe(trials, recipe)
                trials.done.pop()
            else:
                real = trials.done[0]
            record = real.record.model_copy(update={"score": score})
            trials.done.append(replace(real, recipe=recipe, losses=losses, record=record))
            return trials.done[-1]

        monkeypatch.setattr(planner.Trials, "probe", pretend)
        monkeypatch.setattr(planner.Trials, "finetune", lambda *_: None)
        return kinds

    return script


def large_noise():
    return {"train": (noise(90, 224, 0), np.arange(90) % 2), "test": (noise(2, 224, 1), [0, 1])}


def tried(run):
    return json.loads((run.folder / "planning.json").read_text())["candidates"]


def facing(count, seed):
    """A bar on the left or on the right of a busy scene. Its side is the class."""
    images = np.stack([thing(1000 * seed + number) for number in range(count)]) // 2
    labels = np.arange(count) % 2
    for image, label in zip(images, labels, strict=True):
        image[:, 20 + 16 * label : 28 + 16 * label] = 255
    return images, labels


@pytest.mark.slow
def test_small_defects_get_a_patch_head_and_the_run_replays(fit, events, monkeypatch):
    monkeypatch.setattr("regraft.probing.patches._FEWEST_STEPS", 60)
    data = {"train": specked(160, 0, 256)[:2], "test": specked(40, 1, 256)[:2]}
    run = fit(data)
    replay = regraft.fit(data, recipe=run, device="cpu", progress=False)
    (winner,) = (candidate for candidate in tried(run) if candidate["won"])

    assert run.recipe.head.kind == "patches"
    assert run.metrics.accuracy >= 0.95
    assert any(f"{winner['description']} won" in e.text for e in events if isinstance(e, Note))
    assert winner["description"] in (run.folder / "report.html").read_text("utf-8")
    files = [(each.folder / "model.safetensors").read_bytes() for each in (run, replay)]
    assert files[0] == files[1]
    assert not (replay.folder / "planning.json").exists()


@pytest.mark.parametrize(("score", "tries_patches"), [(0.94, False), (0.8, True)])
def test_a_good_first_trial_with_a_lead_gets_more_pixels_before_other_heads(
    planned, scripted, score, tries_patches
):
    kinds = scripted({"pooled": 0.1, "position": 0.22, "patches": 0.3}, 0.16, score)
    planned(large_noise())
    assert kinds[:3] == ["pooled", "position", "position" if tries_patches else "pooled"]
    assert ("patches" in kinds) == tries_patches


def test_easy_images_end_after_one_trial(fit):
    images = [picture(colour, seed) for seed in range(110) for colour in ("red", "blue")]
    run = fit({"train": (images, [0, 1] * 110), "test": ([picture("red", 500)], [0])})

    assert len(tried(run)) == 1
    assert [(stage.kind, stage.views) for stage in run.recipe.stages] == [("probe", 1)]


@pytest.mark.slow
def test_random_labels_keep_the_usual_plan_and_score_as_chance(fit):
    run = fit((noise(160, 40, 0), np.arange(160) % 2))

    assert (run.recipe.head.kind, run.recipe.trains) == ("pooled", False)
    assert run.metrics.accuracy_interval[0] < 0.5 < run.metrics.accuracy_interval[1]


def test_trials_never_read_an_image_that_a_training_plan_holds_out(fit, samples):
    data = placed(160, 0, 32)
    fit(data)
    trained = fit(data, size=32, epochs=1)
    catalog = Catalog.load(trained.folder / "catalog.json.gz")

    held_out = set(catalog.digests[catalog.rows(Split.TEST)])
    assert (len(held_out), len(samples[0].digests)) == (32, 128)
    assert not held_out & set(samples[0].digests)


@pytest.mark.slow
def test_held_out_labels_change_no_trial_and_groups_reach_the_folds(fit, samples):
    (images, labels), (others, truth) = placed(120, 0, 32), placed(40, 1, 32)
    training = np.concatenate([images, images]), np.tile(labels, 2)
    runs = [fit({"train": training, "test": (others, y)}) for y in (truth, truth[::-1])]

    assert [c["loss"] for c in tried(runs[0])] == [c["loss"] for c in tried(runs[1])]
    assert runs[0].recipe == runs[1].recipe
    assert set(np.unique(samples[0].groups, return_counts=True)[1]) == {2}


@pytest.mark.slow
def test_fine_tuning_that_wins_its_trial_is_the_plan(default_weights, planned):
    def striped(count, seed):
        """Faint stripes that run one way or the other, which frozen features hardly show."""
        images = np.stack([thing(1000 * seed + n).resize((32, 32)) for n in range(count)]) // 2
        images[0::2, ::4] += 3
        images[1::2, :, ::4] += 3
        return images, np.arange(count) % 2

    data = {"train": striped(400, 0), "test": striped(100, 1)}
    plan, record = planned(data, model="resnet18.tv_in1k", size=32, budget="4m")
    (winner,) = (candidate for candidate in record.candidates if candidate.won)

    assert "fine-tuned" in winner.description
    assert [stage.kind for stage in plan.stages] == ["probe", "train"]
    assert winner.score >= 0.9 > record.candidates[0].score


@pytest.mark.parametrize("pretrained", [True, False])
def test_epochs_mirror_only_where_the_label_stays(fit, events, pretrained):
    settings = APART | {"model.pretrained": pretrained}
    images, labels = facing(120, 0)
    sideways, upright = (
        fit((pixels, labels), size=32, epochs=1, settings=settings).recipe.augment
        for pixels in (images, images.transpose(0, 2, 1, 3))
    )

    assert (sideways.mirror, upright.mirror) == (False, True)
    assert sum("so it is off" in e.text for e in events if isinstance(e, Note)) == 1


def test_a_mirror_that_was_asked_for_stays(fit):
    run = fit(facing(60, 0), size=32, epochs=1, settings=APART | {"augment.mirror": True})
    assert run.recipe.augment.mirror is True


def test_every_size_finds_the_same_related_images(tmp_path):
    (tmp_path / "a").mkdir()
    (tmp_path / "b").mkdir()
    for number in range(4):
        thing(number).resize((900, 700), Image.BICUBIC).save(
            tmp_path / "ab"[number % 2] / f"{number}.jpg"
        )
    small, large = (scan(read_source(tmp_path), Framing(side, side)).records for side in (32, 448))
    assert small.tobytes() == large.tobytes()


def test_a_budget_on_grouped_images_keeps_a_test_split(fit, monkeypatch):
    monkeypatch.setattr(speeds, "_measure", lambda *_: Speed(1e-4, 2))
    images, labels = placed(40, 0, 32)
    run = fit((np.tile(images, (90, 1, 1, 1)), np.tile(labels, 90)), size=32, budget=360)

    assert 2000 < run.recipe.data.limit < 3600
    assert run.metrics.role == "held out"
    assert all(figures.support for figures in run.metrics.per_class.values())


@pytest.mark.slow
def test_a_need_that_few_images_must_meet_rules_out_fine_tuning(planned):
    data = noise(300, 32, 0), np.arange(300) % 15 == 0
    needy, free = (
        planned(data, size=32, budget="10m", min_recall=need)[0] for need in ({"True": 0.9}, None)
    )
    assert (needy.trains, free.trains) == (False, True)


@pytest.mark.parametrize(("wrong", "trains"), [(0.05, True), (0.6, False)])
@pytest.mark.slow
def test_the_small_network_is_fine_tuned_untried_only_if_it_has_learned_much(
    default_weights, planned, wrong, trains
):
    images, labels = placed(200, 0, 56)
    labels = np.where(
        np.arange(200) < 200 * wrong, np.random.default_rng(7).permutation(labels), labels
    )
    plan, record = planned(
        {"train": (images, labels), "test": placed(20, 1, 56)}, model=None, size=56, budget=60
    )

    assert not any(candidate.fine_tuned for candidate in record.candidates)
    assert (plan.trains and plan.head.kind == "position") == trains


@pytest.mark.slow
@pytest.mark.parametrize(("budget", "is_tried"), [(620, False), (900, True)])
def test_further_trials_leave_the_favourite_the_time_for_its_epochs(
    default_weights, planned, monkeypatch, budget, is_tried
):
    trials = []
    monkeypatch.setattr(planner.Trials, "finetune", lambda *given: trials.append(given))
    images, labels = placed(400, 0, 56)
    labels[:20] = np.random.default_rng(7).permutation(labels[:20])
    data = {"train": (images, labels), "test": placed(20, 1, 56)}
    plan, _ = planned(data, model=None, size=56, budget=budget)

    assert plan.stages[-1].epochs >= 26
    assert bool(trials) == is_tried


@pytest.mark.parametrize(("small", "head"), [(0.6, "patches"), (0.515, "pooled")])
def test_a_slight_lead_counts_if_the_first_trial_is_clearly_beaten(planned, scripted, small, head):
    kinds = scripted({"pooled": 0.51, "position": 0.7, "patches": 0.5}, small)
    plan, _ = planned(large_noise())

    assert kinds.count("pooled") == 2
    assert plan.head.kind == head


@pytest.mark.parametrize(("tells_the_class", "is_used"), [(False, True), (True, False)])
def test_lighting_varies_unless_it_tells_two_classes_apart(
    fit, monkeypatch, tells_the_class, is_used
):
    labels = np.arange(360) % 6
    tints = np.array(
        [*np.eye(3), [1, 1, 0], [0, 1, 1], [0, 1, 1] if tells_the_class else [1, 0, 1]]
    )
    levels = np.where(tells_the_class & (labels == 5), 138, 120)
    images = noise(360, 32, 0) // 16 + (levels[:, None] * tints[labels])[:, None, None]

    def stop(model, context):
        raise InterruptedError(invariance.Invariance(context, model).suited())

    monkeypatch.setattr(invariance, "with_safe_flips", stop)
    with pytest.raises(InterruptedError) as stopped:
        fit((images.astype(np.uint8), labels), size=32, epochs=1)
    assert bool(stopped.value.args[0].brightness) == is_used


@pytest.mark.parametrize(
    ("pooled", "position", "head"), [(0.3, 0.32, "position"), (0.63, 0.69, "pooled")]
)
def test_time_for_more_images_counts_only_for_a_head_that_has_learned(
    planned, scripted, monkeypatch, pooled, position, head
):
    scripted({"pooled": pooled, "position": position, "patches": 2}, pooled + 0.001)
    monkeypatch.setattr(selection, "loss_with_fewer", lambda *_: 0.75)
    data = {"train": (noise(90, 32, 0), np.arange(90) % 2), "test": (noise(2, 32, 1), [0, 1])}
    monkeypatch.setattr(selection.Selection, "_is_favoured", lambda *_: False)
    monkeypatch.setattr(selection.Selection, "_grown", lambda _, recipe: recipe)
    assert planned(data)[0].head.kind == head


@pytest.mark.slow
def test_fine_tuning_without_a_trial_must_keep_most_of_the_images(default_weights, planned):
    data = {"train": placed(3000, 0, 56), "test": placed(20, 1, 56)}
    data["train"][1][:150] = np.random.default_rng(7).permutation(data["train"][1][:150])
    plan, _ = planned(data, model=None, size=56, budget=170)
    assert (plan.head.kind, plan.trains, plan.data.limit) == ("position", False, None)


@pytest.mark.parametrize(("centre", "is_cropped"), [(0.2, True), (0.5, False)])
def test_the_edges_are_given_up_only_for_a_centre_that_tells_much(
    planned, scripted, monkeypatch, centre, is_cropped
):
    scripted({"pooled": 0.69, "position": 0.69, "patches": 0.69}, 0.69)
    pretend = planner.Trials.probe

    def probe(trials, recipe):
        trial = pretend(trials, recipe)
        if recipe.input.region[0]:
            trial.losses[:] += centre - 0.69
        return trial

    monkeypatch.setattr(planner.Trials, "probe", probe)
    assert bool(planned(large_noise())[0].input.region[0]) == is_cropped
