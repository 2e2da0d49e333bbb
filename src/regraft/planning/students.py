"""The plan for a small network on photos: its size, its epochs, and whether it has a teacher.

Such a network gains much from fine-tuning, so that needs no trial. It must still beat its probe.
"""

from collections.abc import Iterator

from regraft.errors import InputError
from regraft.flags import option, usage
from regraft.networks.registry import find_model
from regraft.planning import variants
from regraft.planning.allowance import Allowance
from regraft.planning.candidates import is_constrained, sizes_of
from regraft.planning.costs import Workload
from regraft.planning.finetuning import epochs_of, finetuned, finetuning_recipe
from regraft.planning.selection import Selection, has_weights
from regraft.planning.trials import Trial
from regraft.recipe.files import read_recipe
from regraft.recipe.schema import DEFAULT_MODEL, Augment, Model, Recipe, Teacher
from regraft.recipe.trial_record import cost_of_size

# A size must leave time for so many epochs, or for so many images to be seen.
_ENOUGH_EPOCHS, _ENOUGH_SEEN = 5, 7000
# With fewer images, too few would be set aside to tell whether fine-tuning has won.
_FEWEST_IMAGES, _FEWEST_ASIDE, _MOST_ASIDE = 300, 30, 0.25
_FAR_AHEAD = 0.4  # a teacher's loss against the student's, for it to help without more images
_TEACHER_SIDES = 196, 154, 126, 98
_TEACHER_SHARE, _UNLABELLED_SHARE = 0.25, 0.5  # of the time that is left


def for_unlabelled(recipe: Recipe) -> Recipe:
    """With a teacher for its last train stage. Where the stages are open, that comes later."""
    if not (recipe.model.name or is_constrained(recipe)):
        raise InputError(
            f"{option('unlabelled')} lets a small network learn from the large default one. Say "
            f"how small, as with {usage(max_megabytes=20)}, or name it with {option('model')}."
        )
    if trained := [index for index, stage in enumerate(recipe.stages) if stage.trains]:
        stages = list(recipe.stages)
        stages[trained[-1]] = stages[trained[-1]].changed(teacher=Teacher())
        return recipe.changed(stages=stages)
    if not recipe.has_open_stages:
        raise InputError(
            f"{option('unlabelled')} needs a train stage, and this recipe has none. Add "
            f"{option('epochs')}, or leave the stages to the planner."
        )
    return recipe


def cost_of_constraints(selection: Selection, winner: Trial | None, metric: str) -> str:
    """Not known for a patch head, as the large network's own has not been tried."""
    free, kept = selection.unconstrained, winner or selection.first
    if free is None or kept.recipe.head.kind == "patches":
        return ""
    where = "In short trials" + ("" if kept.recipe.trains else ", before any fine-tuning")
    return cost_of_size(free.record.score, kept.record.score, metric, where)


def planned_student(
    asked: Recipe, probe: Recipe, selection: Selection | None, allowance: Allowance, work: Workload
) -> Recipe | None:
    """With what the trials have shown, if there were any. None if it should stay a probe."""
    ratio = selection.loss_without_constraints() if selection else None
    if ratio is None:
        is_taught = bool(work.unlabelled) and has_weights(DEFAULT_MODEL)
    else:
        is_taught = ratio < (1 if work.unlabelled else _FAR_AHEAD)

    if (images := allowance.images(probe)) < _FEWEST_IMAGES:
        if not (is_taught and work.unlabelled):
            return None
        aside = probe.data.choice_fraction or round(min(_FEWEST_ASIDE / images, _MOST_ASIDE), 3)
        probe = probe.changed(data=probe.data.changed(choice_fraction=aside))
    harmless = selection.augmentation(selection.first) if selection else None
    return student_plan(asked, probe, harmless, is_taught, allowance, work)


def student_plan(
    asked: Recipe,
    probe: Recipe,
    harmless: Augment | None,
    is_taught: bool,
    allowance: Allowance,
    work: Workload,
) -> Recipe | None:
    """At the largest size that leaves time to train. None if the `probe` is likely to do better.

    `harmless` are the changes to images that trials have allowed, if there were any trials.
    """
    augment, plan = _for_photos(harmless), None
    for smaller in variants.for_students(asked, probe, work):
        teacher = _teacher(smaller, allowance, work) if is_taught else None
        if teacher and work.unlabelled:
            smaller = _with_as_many_unlabelled(smaller, teacher, allowance, work)
        plan = finetuned(smaller, augment, allowance, allowance.left, teacher)
        if plan and _is_long_enough(plan, allowance, work):
            return plan
    return plan if plan and plan.teachers and work.unlabelled else None


def _is_long_enough(plan: Recipe, allowance: Allowance, work: Workload) -> bool:
    seen = epochs_of(plan) * (allowance.images(plan) + work.unlabelled_in(plan))
    return epochs_of(plan) >= _ENOUGH_EPOCHS or seen >= _ENOUGH_SEEN


def _for_photos(harmless: Augment | None) -> Augment:
    """Crops and flips. A few epochs are too few to gain from more."""
    usual = read_recipe("small-mobile").augment
    if harmless is None:
        return usual
    moves = (
        usual if harmless.scale != (1, 1) else Augment(pad_crop=harmless.pad_crop, fill="reflect")
    )
    return moves.changed(mirror=harmless.mirror, flip=harmless.flip)


def _teacher(student: Recipe, allowance: Allowance, work: Workload) -> Teacher | None:
    """At the largest size at which it labels the training images, and as many more, in time."""
    images = allowance.images(student)
    images += min(images, work.unlabelled)
    most = _TEACHER_SHARE * allowance.left
    fitting = (t for t in _teachers(student, work) if images * work.teaching(student, t) < most)
    return next(fitting, None)


def _teachers(student: Recipe, work: Workload) -> Iterator[Teacher]:
    teacher = student.changed(model=Model(name=DEFAULT_MODEL))
    for size in sizes_of(find_model(DEFAULT_MODEL), _TEACHER_SIDES, teacher, work):
        yield Teacher(name=DEFAULT_MODEL, size=size)


def _with_as_many_unlabelled(
    student: Recipe, teacher: Teacher, allowance: Allowance, work: Workload
) -> Recipe:
    def limited(count: int) -> Recipe:
        return student.changed(data=student.data.changed(unlabelled_limit=count))

    def cost(count: int) -> float:
        return allowance.cost(finetuning_recipe(limited(count), Augment(), teacher))

    share = _UNLABELLED_SHARE * allowance.left / max(cost(work.unlabelled) - cost(1), 1e-9)
    if student.data.unlabelled_limit or share >= 1:
        return student
    return limited(max(int(share * work.unlabelled), 1))
