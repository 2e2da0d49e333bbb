import numpy as np
import pytest

from regraft.errors import InputError
from regraft.recipe.files import read_recipe
from regraft.search.space import read_space, space_for
from regraft.search.study import Study, Trial

suggesting = pytest.importorskip("regraft.search.ray_tuner")


def searched(search, merit):
    searcher = suggesting.StudySearcher(search, None, 0, lambda trial: None)
    while (config := searcher.suggest("id")) != searcher.FINISHED:
        trial = Trial.model_validate_json(config["trial"])
        trial.status, trial.merit = "done", merit(trial.settings)
        searcher.on_trial_complete("id", {"trial": trial.model_dump_json()})
    return search.trials


def test_hyperopt_homes_in_even_across_a_resume_and_random_search_does_not():
    def late_errors(method):
        search = Study(space={"x": {"log_uniform": [1e-6, 1]}}, method=method, count=20)
        searched(search, lambda settings: -abs(np.log10(settings["x"]) + 2))
        search.count = 40
        trials = searched(search, lambda settings: -abs(np.log10(settings["x"]) + 2))
        return np.median([-trial.merit for trial in trials[20:]])

    assert late_errors("hyperopt") < 0.7 * late_errors("random")


def test_a_small_space_is_covered_once():
    space = read_space({"a": {"integer": [1, 3]}, "b": [(1, 2), [3]]})
    trials = searched(Study(space=space, method="random", count=50), lambda settings: 0)
    assert sorted((t.settings["a"], t.settings["b"]) for t in trials) == [
        (a, b) for a in (1, 2, 3) for b in ([1, 2], [3])
    ]


def test_a_trial_fits_on_one_machine():
    from regraft.search.ray_tuner import Resources

    assert Resources.of([{"CPU": 8}] * 4, 2, None, None) == Resources(8, 0, 2)
    assert Resources.of([{"CPU": 64}, {"CPU": 16, "GPU": 4}], 20, None, None) == Resources(4, 1, 4)
    with pytest.raises(InputError, match="largest machine has 8"):
        Resources.of([{"CPU": 8}] * 4, 2, 16, None)


def test_a_presets_own_space_gives_way_to_what_the_user_fixed():
    space = space_for(read_recipe("fashion-mnist"), None, {"stages.0.epochs": 2})
    assert {key: dimension.extremes for key, dimension in space.items()} == {
        "train.lr": (0.0001, 0.001),
        "train.batch_size": (32, 64, 128),
    }


@pytest.mark.parametrize("preset", ["finetune", "cifar10", "scratch", "resnet-finetune"])
def test_the_default_space_holds_the_recipes_own_rate(preset):
    recipe = read_recipe(preset)
    assert space_for(recipe, None, {})["train.lr"].holds(recipe.stages[-1].lr)
