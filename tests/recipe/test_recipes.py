from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from regraft.errors import InputError
from regraft.recipe.files import as_toml, preset_names, read_recipe, recipe_text
from regraft.recipe.overrides import differences, parse_setting, with_overrides
from regraft.recipe.reference import settings_page
from regraft.recipe.validation import valid_keys


def with_settings(name, *texts):
    return with_overrides(read_recipe(name), dict(map(parse_setting, texts)))


@pytest.mark.parametrize("name", preset_names())
def test_a_preset_survives_being_written_out(name):
    Path("copy.toml").write_text(as_toml(read_recipe(name)))
    assert read_recipe("copy.toml") == read_recipe(name)


def test_settings_reach_every_level():
    recipe = with_settings(
        "finetune",
        *("train.lr=3e-4", "train.layers=[blocks.11, norm]", "train.rates.blocks.11=0.01"),
        *("stages.0.penalties=1", "input.size=128x384", "augment.mirror=False"),
        *("model.vgg.top=pool", "train.clip=none", "seed = 7"),
    )
    probe, train = recipe.stages

    assert (train.lr, train.layers, train.clip) == (3e-4, ("blocks.11", "norm"), None)
    assert (train.rates, probe.penalties) == ({"blocks.11": 0.01}, (1,))
    assert (recipe.input.size, recipe.augment.mirror) == ((128, 384), False)
    assert (recipe.model.vgg.top, recipe.seed) == ("pool", 7)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("train.epoch=3", 'did you mean "train.epochs"'),
        ("lr=0.1", 'did you mean "train.lr"'),
        ("augment.miror=true", 'did you mean "augment.mirror"'),
        ("train.lr=-1", "train.lr cannot be -1"),
        ("train.lr=nan", "train.lr cannot be nan"),
        ("train.optimizer=lion", "'sgd', 'adam' or 'adamw'"),
        ("input.size=big", "such as 224"),
        ("input.region=[0,1,1,0]", "left, top, right, bottom"),
        ("probe.folds=3", "this recipe has none"),
        ("stages.4.lr=1", "0 to 0"),
        ("epochs", "key=value"),
        ("data=5", "table of settings"),
    ],
)
def test_a_bad_setting_names_its_remedy(setting, message):
    with pytest.raises(InputError, match=message):
        with_settings("cifar10", setting)


values = st.one_of(st.text(max_size=8), st.sampled_from(["0", "1", "[]", "[1,2]", "{a=1}", "none"]))


@given(st.lists(st.tuples(st.sampled_from([*valid_keys(), "stages.0.kind"]), values), max_size=3))
def test_any_setting_gives_a_recipe_or_an_input_error(pairs):
    try:
        outcome = as_toml(with_settings("finetune", *(f"{key}={value}" for key, value in pairs)))
    except InputError as error:
        outcome = str(error)
    assert outcome


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[[stages]]\nkind = "train"\nepohcs = 2', 'did you mean "train.epochs"'),
        ("[[stages]]\nepochs = 2", "needs kind"),
        ("[head]\nhidden = [8]", "a probe solves a linear head"),
        ("seed = = 1", "not valid TOML"),
        ("", "is empty"),
    ],
)
def test_a_bad_file_names_its_fault(text, message):
    Path("mine.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        read_recipe("mine.toml")


def test_a_file_saved_on_windows_is_read_or_its_encoding_named():
    text = recipe_text("cifar10").replace("\n", "\r\n")
    Path("marked.toml").write_bytes(text.encode("utf-8-sig"))
    Path("wide.toml").write_bytes(text.encode("utf-16"))

    assert read_recipe("marked.toml") == read_recipe("cifar10")
    with pytest.raises(InputError, match="not UTF-8"):
        read_recipe("wide.toml")


def test_only_what_was_asked_for_counts_as_a_difference():
    planned = with_settings("finetune", "model.name=resnet18.a1_in1k", "input.size=64")

    first = with_settings("finetune", "model.name=resnet18")

    assert (
        differences(
            with_settings("finetune", "model.name=resnet18", "input.size=64"), first, planned
        )
        == []
    )
    assert differences(with_settings("finetune", "train.epochs=9"), first, planned) == [
        "stages.1.epochs"
    ]


def test_the_settings_page_is_current():
    page = Path(__file__).parents[2] / "docs" / "settings.md"
    assert page.read_text(encoding="utf-8") == settings_page()
