"""The plan for a small network on photos: its size, its epochs, and whether it has a teacher.

Such a network gains much from fine-tuning, so that needs no trial. It must still beat its probe.
"""

from collections.abc import Iterator

from regraft.planning import variants
from regraft.planning.allowance import Allowance
from regraft.planning.candidates import DEFAULT_MODEL
from regraft.planning.costs import Workload
from regraft.planning.finetuning import epochs_of, finetuned, finetuning_recipe
from regraft.recipe.files import read_recipe
from regraft.recipe.schema import Augment, Recipe, Teacher

# A size must leave time for so many epochs, or for so many images to be seen.
_ENOUGH_EPOCHS, _ENOUGH_SEEN = 5, 7000
_TEACHER_SIDES = 196, 154, 126, 98
_TEACHER_SHARE, _UNLABELLED_SHARE = 0.25, 0.5  # of the time that is left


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
    for size in variants.sizes_of(DEFAULT_MODEL, _TEACHER_SIDES, student, work):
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
