import shutil

import pytest
import timm
import torch

import regraft
from pictures import write_classes
from regraft.errors import InputError
from regraft.events import Note
from regraft.recipe.schema import Recipe, Train


@pytest.fixture(scope="module")
def parent(fit, photos, tmp_path_factory):
    settings = {
        "train.lr": 0.01,
        "train.optimizer": "adam",
        "input.fit": "stretch",
        "train.batch_size": 8,
    }
    return fit(
        photos, out=tmp_path_factory.mktemp("parent"), recipe="resnet-finetune", settings=settings
    )


def test_training_longer_begins_where_the_parent_ended(parent, photos):
    settings = {"train.lr": 1e-30, "train.layers": "head"}
    child = regraft.fit(photos, start_from=parent, epochs=1, settings=settings, progress=False)

    assert child.history[0].validation_accuracy == max(
        e.validation_accuracy for e in parent.history
    )
    assert torch.equal(child.model.backbone.net.bn1.bias, parent.model.backbone.net.bn1.bias)


@pytest.mark.parametrize("recipe", [None, "probe"])
def test_a_new_class_is_appended(parent, photos, tmp_path, recipe):
    data = shutil.copytree(photos, tmp_path / "more")
    for split, seed in (("train", 0), ("test", 900)):
        write_classes(data / split, {"grey": 10}, first_seed=seed, names={"grey": "ash"})

    child = regraft.fit(data, start_from=parent, recipe=recipe, progress=False)

    assert child.metrics.classes == ("blue", "green", "red", "ash")
    assert child.metrics.per_class["ash"].recall > 0.7


def test_data_without_an_old_class_is_refused(parent, tmp_path):
    with pytest.raises(InputError, match='no images of "green"'):
        regraft.fit(write_classes(tmp_path, {"red": 3, "blue": 3}), start_from=parent)


def test_a_finished_child_resumes_without_its_out_of_fold_parent(fit, tmp_path):
    data = write_classes(tmp_path, {"red": 10, "blue": 10})
    options = {
        "start_from": fit(data, out="parent"),
        "recipe": "cifar10",
        "epochs": 1,
        "out": "child",
        "resume": True,
    }
    child = fit(data, **options)
    shutil.rmtree("parent")

    assert (child.metrics.role, child.metrics.images) == ("held out", 4)
    assert fit(data, **options).metrics == child.metrics


def test_a_probed_run_can_be_fine_tuned(finished_run, photos):
    child = regraft.fit(photos, start_from=finished_run, epochs=1, progress=False)
    assert [stage.kind for stage in child.recipe.stages] == ["probe", "train"]


def test_a_scripts_checkpoint_is_matched_and_reported(fit, photos, events):
    theirs = timm.create_model("test_resnet", num_classes=3)
    state = {f"module.{name}": value for name, value in theirs.state_dict().items()}
    torch.save({"epoch": 3, "state_dict": state}, "old.pth")

    run = fit(photos, model="test_resnet", start_from="old.pth")

    assert torch.equal(run.model.backbone.net.conv1[0].weight, theirs.conv1[0].weight)
    assert any("the head is its fc.weight" in e.text for e in events if isinstance(e, Note))


def test_a_pickled_module_or_another_network_is_refused(fit, photos):
    torch.save(torch.nn.Linear(1, 1), "whole.pth")
    torch.save(torch.nn.Linear(1, 1).state_dict(), "other.pth")
    for name, message in (("whole.pth", "could run code"), ("other.pth", "Only 0 of")):
        with pytest.raises(InputError, match=message):
            fit(photos, start_from=name)


def test_a_foreign_head_in_another_class_order_is_matched_to_the_labels(fit, photos, events):
    regraft.export(fit(photos, target="state-dict"), out="sorted.pth", progress=False)
    state = torch.load("sorted.pth")
    state.update({name: state[name][[2, 0, 1]] for name in ("fc.weight", "fc.bias")})
    torch.save(state, "shuffled.pth")

    recipe = Recipe(stages=[Train(epochs=1, layers="head", lr=1e-30)])
    assert fit(photos, start_from="shuffled.pth", recipe=recipe).metrics.accuracy == 1
    assert any('with "red" first' in event.text for event in events if isinstance(event, Note))
