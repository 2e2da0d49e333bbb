"""An option is the same on the command line, in Python and in a recipe."""

import inspect
from pathlib import Path

import numpy as np
import pytest
from typer.main import get_command
from typer.testing import CliRunner

import regraft
from pictures import write_classes
from regraft.cli.app import COMMANDS, build_app
from regraft.errors import InputError
from regraft.flags import flag_of
from regraft.options import declared
from regraft.recipe.validation import valid_keys


def error_of(*arguments):
    result = CliRunner().invoke(build_app(), list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 2
    return result.stderr


@pytest.mark.parametrize("name", COMMANDS)
def test_every_keyword_is_a_flag_is_documented_and_sets_a_real_key(name):
    verb, command = getattr(regraft, name), get_command(build_app()).commands[name]
    flags = {flag for parameter in command.params for flag in parameter.opts}
    for keyword, parameter in inspect.signature(verb).parameters.items():
        if keyword not in ("progress", "module", "callbacks"):
            assert (
                flag_of(keyword) if parameter.kind == parameter.KEYWORD_ONLY else keyword
            ) in flags
            assert f"\n    {keyword}: " in verb.__doc__
    assert {option.key for _, option in declared(verb)} <= {None, *valid_keys()}


@pytest.mark.parametrize(
    ("keywords", "in_python", "flags", "on_command_line"),
    [
        ({"resume": True}, "`resume` needs `out`", ["--resume"], "--resume needs --out"),
        ({"size": "big"}, "`size` cannot be 'big'", ["--size=big"], "--size cannot be 'big'"),
        (
            {"settings": {"head.one_logit": True}},
            'settings={"head.one_logit": False}',
            ["--set=head.one_logit=true"],
            "--set head.one_logit=false",
        ),
    ],
)
def test_an_error_names_the_option_as_its_user_types_it(
    fit, photos, tiny_resnet, keywords, in_python, flags, on_command_line
):
    assert on_command_line in error_of("fit", photos, "--model", tiny_resnet, "--size=32", *flags)
    with pytest.raises(InputError) as raised:
        fit(photos, **keywords)
    assert in_python in str(raised.value)


def test_a_path_in_advice_can_be_pasted_and_is_never_taken_for_a_flag(fit, photos):
    fit(photos, out="my --out run")
    assert "--from 'my --out run'" in error_of("fit", photos, "--out", "my --out run")
    with pytest.raises(InputError, match='start_from="my --out run"'):
        fit(photos, out="my --out run")


def test_inspect_takes_a_model_and_a_size(photos, tiny_resnet):
    found = regraft.inspect(photos, model=tiny_resnet, size=24, progress=False)
    assert "at 24 × 24" in Path(found.folder, "report.html").read_text("utf-8")


def test_evaluate_takes_groups(finished_run, tmp_path):
    data = write_classes(tmp_path, {"red": 10, "blue": 10}, first_seed=500)
    alone, grouped = (
        regraft.evaluate(finished_run, data, group=group, progress=False)
        for group in (None, r"\D+\d\d")
    )
    assert grouped.accuracy_interval[0] < alone.accuracy_interval[0] - 0.2


@pytest.mark.slow
def test_compare_takes_a_metric(photos, tiny_resnet):
    found = regraft.compare(photos, models=[tiny_resnet], size=32, metric="loss", progress=False)
    assert (regraft.Run(found.models[0].run).recipe.metric, found.ranked_by) == ("loss", "loss")
    assert found.models[0].validation < 0.5 < found.models[0].accuracy


@pytest.mark.parametrize("keyword", ["labels", "group", "class_names"])
def test_an_array_for_a_text_option_is_refused_by_name(fit, photos, keyword):
    with pytest.raises(InputError, match=f"`{keyword}` takes text, not a ndarray"):
        fit(photos, **{keyword: np.arange(3)})


@pytest.mark.parametrize("name", regraft.__all__)
def test_what_is_public_has_a_signature_that_tools_can_read(name):
    public = getattr(regraft, name)
    methods = inspect.getmembers(public, inspect.isfunction) if inspect.isclass(public) else ()
    for called, function in [(name, public), *methods]:
        if inspect.isfunction(function) and (called == "__init__" or called[0] != "_"):
            assert str(inspect.signature(function)).startswith("(")
