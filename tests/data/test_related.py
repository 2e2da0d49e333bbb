"""Each kind of evidence that images show one thing."""

import hashlib
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageEnhance, ImageOps

from pictures import thing, view
from regraft.data.listing import Split, codes_of
from regraft.data.related import similarity
from regraft.data.related.finding import Clues, infer_groups
from regraft.data.related.merging import Groups
from regraft.data.sketches import sketch
from regraft.images.appearance import appearance
from regraft.images.decoding import opened
from regraft.images.times import capture_time, seconds_in

THINGS, SHOTS = np.divmod(np.arange(200), 5)


def hashed(*parts):
    return hashlib.md5(repr(parts).encode()).hexdigest()


def inferred(images, paths=None, classes=THINGS % 2, taken=None, splits=None, **columns):
    count = len(images)
    clues = Clues(
        paths or [f"{hashed(row)}.jpg" for row in range(count)],
        classes,
        np.zeros(count, np.int8) if splits is None else splits,
        np.stack([appearance(image) for image in images]),
        np.stack([sketch(image) for image in images]),
        np.full(count, np.nan) if taken is None else taken,
        columns,
    )
    return infer_groups(clues, np.arange(count))


def whole_share(groups, things=THINGS):
    return np.mean([len(set(groups[things == number])) == 1 for number in set(things)])


@pytest.fixture(scope="module")
def views():
    return [view(number, shot) for number, shot in zip(THINGS, SHOTS, strict=True)]


@pytest.fixture(scope="module")
def loosely_alike(views):
    """Each thing's last shot looks nothing like the others, so looks cannot place it."""
    return [thing(1000 + row) if SHOTS[row] == 4 else views[row] for row in range(200)]


def test_looks_alone_join_crops_mirrors_and_lighting(views):
    groups = inferred(views).groups
    assert whole_share(groups) >= 0.9
    assert groups.max() >= 25


@pytest.mark.parametrize(("count", "days"), [(40, 3), (14, 20)])
def test_the_thing_may_be_named_after_the_occasion(count, days):
    things, shots = np.divmod(np.arange(count * days), days)
    images = [view(number, shot) for number, shot in zip(things, shots, strict=True)]
    paths = [f"day{shot}_plant{number:02}.jpg" for number, shot in zip(things, shots, strict=True)]
    groups = inferred(images, paths, classes=things % 2).groups
    assert whole_share(groups, things) == 1
    assert groups.max() + 1 >= count / 2


def test_padding_does_not_hide_a_copy(views):
    padded = [
        ImageOps.pad(v, (58, 100)) if s == 4 else v for v, s in zip(views, SHOTS, strict=True)
    ]
    assert whole_share(inferred(padded).groups) >= 0.9


def test_a_thing_with_many_images_is_one_group():
    things = np.repeat(np.arange(30), [60, 40] + [4] * 28)
    images = [view(number, row) for row, number in enumerate(things)]
    assert whole_share(inferred(images, classes=things % 2).groups[:100], things[:100]) == 1


def test_a_fixed_background_does_not_make_one_group(views):
    scenes = [thing(999).resize((96, 96)) for _ in views]
    for scene, part in zip(scenes, views, strict=True):
        scene.paste(part.resize((40, 40)), (28, 28))
    groups = inferred(scenes).groups
    assert whole_share(groups) >= 0.8
    assert np.bincount(groups).max() <= 40


@pytest.mark.parametrize("axis", [0, 1])
def test_windows_that_slide_over_one_picture_are_one_group(axis):
    random = np.random.default_rng(0)
    strips = [Image.fromarray(random.random((8, 18)) < 0.5).resize((216, 96)) for _ in range(40)]
    windows = [s.crop((30 * n, 0, 30 * n + 96, 96)) for s in strips for n in range(5)]
    found = inferred([window.rotate(90 * axis).convert("RGB") for window in windows])

    assert whole_share(found.groups) >= 0.9
    assert found.merges["overlapping views"] > 140


def test_blank_test_images_are_joined_only_to_their_copies():
    random = np.random.default_rng(0)
    tints = random.uniform(40, 120, (12, 3))[np.arange(120) % 12] + random.normal(0, 2, (120, 3))
    tiles = [Image.fromarray(np.uint8(tint + random.normal(0, 2, (32, 32, 3)))) for tint in tints]
    copies = [ImageOps.mirror(tile) for tile in tiles[:10]]
    splits = np.repeat([Split.TRAIN, Split.TEST], [84, 46])
    groups = inferred(tiles + copies, classes=np.arange(130) % 2, splits=splits).groups

    assert (groups[120:] == groups[:10]).all()
    assert np.isin(groups[84:120], groups[:84]).mean() < 0.6  # a split is set aside at 0.8


def test_faint_training_images_are_joined_like_any_others(views):
    faint = [ImageEnhance.Contrast(image).enhance(0.07) for image in views]
    assert whole_share(inferred(faint).groups) >= 0.9


def test_only_a_strong_or_seen_link_joins_a_test_image_to_a_full_training_group():
    groups = Groups(np.array([0] * 80 + [*range(1, 21)]), np.zeros(100, int), np.arange(100) >= 98)
    groups.join(np.array([[0, 80], [0, 98], [98, 81], [0, 99]]), np.array([1, 1, 1, 0], bool))
    assert np.flatnonzero(groups.numbers == groups.numbers[0]).tolist() == [*range(80), 98]

    groups.join(np.array([[0, 99], [0, 81]]), np.zeros(2, bool), seen=True)
    assert np.flatnonzero(groups.numbers == groups.numbers[0]).tolist() == [*range(80), 98, 99]


def test_different_things_stay_apart_whatever_their_names():
    paths = [f"2024-01-{row // 20:02}/IMG_{row:04}.jpg" for row in range(200)]
    found = inferred([thing(row) for row in range(200)], paths, taken=np.arange(200.0))
    assert found.groups.max() > 180
    assert set(found.merges) <= {"similar looks"}


@pytest.mark.parametrize(
    "name",
    [
        lambda t, s: f"img{t}{['', '_flip', '_rot', '-crop', ' - Copy'][s]}.jpg",
        lambda t, s: f"{['', 'flip_', 'rot_', 'crop_', 'x_'][s]}img{t}.jpg",
        lambda t, s: f"{hashed(t)[:6]}_jpg.rf.{hashed(t, s)}.jpg",
        lambda t, s: f"{hashed(t, s)[:8]}-B0{hashed(t)[:8]}.PT0{s}.jpg",
        lambda t, s: f"part{t // 2}_{s}.jpg",
        lambda t, s: f"{hashed(t)}/{hashed(t, s)}.jpg",
        lambda t, s: f"exp{s}_num_{5000 * t + 13 * s}.jpg",
        lambda t, s: (
            f"{datetime(2024, 3, 5) + timedelta(seconds=57 * t + s):%Y-%m-%d_%H-%M-%S}.jpg"
        ),
    ],
)
def test_names_and_folders_place_a_shot_that_looks_different(loosely_alike, name):
    paths = [f"{t % 2}/{name(int(t), int(s))}" for t, s in zip(THINGS, SHOTS, strict=True)]
    assert whole_share(inferred(loosely_alike).groups) < 0.2
    assert whole_share(inferred(loosely_alike, paths).groups) == 1


def test_capture_times_do_too(loosely_alike, tmp_path):
    assert whole_share(inferred(loosely_alike, taken=600.0 * THINGS + 2 * SHOTS).groups) == 1

    exif = Image.Exif()
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = "1970:01:02 00:00:05"
    thing(0).save(tmp_path / "a.jpg", exif=exif)
    with opened(tmp_path / "a.jpg") as found:
        assert capture_time(found.image) == 86_405


def test_a_column_counts_if_the_looks_agree_and_a_coarser_one_does_not(loosely_alike):
    found = inferred(loosely_alike, ticket=THINGS, age=THINGS // 8, reader=SHOTS)
    assert whole_share(found.groups) == 1
    assert set(found.merges) <= {'the column "ticket"', "similar looks"}


@pytest.mark.parametrize("column", ["subject", "participant_id", "Video ID"])
def test_a_column_named_for_a_thing_needs_no_support(column):
    images = [thing(row) for row in range(200)]
    assert whole_share(inferred(images, **{column: THINGS}).groups) == 1


def test_folders_named_for_things_count_even_among_very_few_images():
    things = np.arange(8) // 2
    paths = [f"{number % 2}/patient{number}/{row}.jpg" for row, number in enumerate(things)]
    groups = inferred([thing(row) for row in range(8)], paths, things % 2).groups
    assert groups.tolist() == things.tolist()


@pytest.mark.parametrize("folder", ["patient_{}".format, hashed])
def test_a_folder_with_half_of_a_class_stays_whole(loosely_alike, folder):
    things = np.where(THINGS < 20, THINGS % 2, THINGS)
    paths = [f"{t % 2}/{folder(int(t))}/{hashed(row)}.jpg" for row, t in enumerate(things)]
    groups = inferred(loosely_alike, paths).groups
    assert whole_share(groups, things) == 1
    assert len(set(groups)) > 15


def test_two_sessions_are_too_few_to_be_the_groups():
    found = inferred([thing(row) for row in range(200)], session=THINGS // 20)
    assert len(set(found.groups)) > 100


def test_files_beside_such_folders_are_not_one_thing(loosely_alike):
    paths = [
        f"{t % 2}/{f'patient{t}/' * int(t >= 20)}{hashed(r)}.jpg" for r, t in enumerate(THINGS)
    ]
    assert np.bincount(inferred(loosely_alike, paths).groups).max() <= 20


def test_a_folder_that_is_a_whole_class_is_divided_and_named():
    paths = [f"{t % 2}/video{t % 2}/{hashed(row)}.jpg" for row, t in enumerate(THINGS)]
    found = inferred([thing(row) for row in range(200)], paths)
    assert found.collapsing == {0, 1}
    assert len(set(found.groups)) > 100


def test_things_that_recur_do_not_chain_their_days_together():
    things, shots = np.divmod(np.arange(360), 6)
    visits = np.random.default_rng(0).permutation(120)[2 * things + shots // 3]
    paths = [f"IMG-202402{10 + v // 12}-{hashed(row)}.jpg" for row, v in enumerate(visits)]
    groups = inferred(list(map(view, things, shots, strict=True)), paths, things % 2).groups
    assert whole_share(groups, things) >= 0.85
    assert np.bincount(groups).max() <= 36


@pytest.mark.parametrize("length", [2, 3, 4])
def test_a_counter_shows_the_cycle_of_a_rig_whose_shots_look_nothing_alike(length):
    things, shots = np.divmod(np.arange(240), length)
    lights = [np.rot90(np.linspace(0.2, 1, 64)[:, None].repeat(64, 1), k) for k in range(4)]
    lit = (np.asarray(thing(row)) * lights[shot][..., None] for row, shot in enumerate(shots))
    images = [Image.fromarray(pixels.astype(np.uint8)) for pixels in lit]
    classes = np.random.default_rng(0).integers(2, size=240)[things]
    groups = inferred(images, [f"{row + 7:04}.bmp" for row in range(240)], classes).groups
    assert whole_share(groups, things) == 1
    assert len(set(groups)) > 100 / length


@given(st.datetimes(datetime(1990, 1, 1), datetime(2090, 1, 1)))
def test_a_time_in_a_name_is_read_on_either_clock(moment):
    whole, milliseconds = moment.replace(microsecond=0, tzinfo=UTC), moment.microsecond // 1000
    hour, half = moment.hour % 12 or 12, "AP"[moment.hour // 12]
    screenshot = f"Screenshot {moment:%Y-%m-%d} at {hour}.{moment:%M.%S}\u202f{half}M"
    assert seconds_in(screenshot) == seconds_in(f"{moment:%Y%m%d_%H%M%S}_001") == whole.timestamp()
    exact = seconds_in(f"PXL_{moment:%Y%m%d_%H%M%S}{milliseconds:03}")
    assert exact - whole.timestamp() == pytest.approx(milliseconds / 1000, abs=1e-5)


def test_a_thing_in_both_classes_is_one_group(loosely_alike):
    paths = [f"board{t}_{'abcde'[s]}.jpg" for t, s in zip(THINGS, SHOTS, strict=True)]
    assert whole_share(inferred(loosely_alike, paths, classes=SHOTS % 2).groups) == 1


def test_a_class_that_is_one_slow_video_is_divided_and_named():
    pan = Image.fromarray(np.hstack([np.asarray(thing(number)) for number in range(3)]))
    images = [pan.crop((x, 0, x + 64, 64)) for x in range(100)] + [thing(n) for n in range(9, 109)]
    paths = [f"frame{row:04}.jpg" for row in range(200)]
    found = inferred(images, paths, classes=np.repeat([0, 1], 100))

    assert found.collapsing == {0}
    assert 2 <= len(set(found.groups[:100])) <= 4


@settings(max_examples=30)
@given(st.lists(st.tuples(st.integers(0, 59), st.integers(0, 59), st.booleans()), min_size=1))
def test_no_links_can_put_a_whole_class_in_one_group(links):
    classes, links = np.arange(60) % 3, np.array(links)
    groups = Groups(np.arange(60), classes, np.zeros(60, bool))
    groups.join(links[:, :2], links[:, 2].astype(bool))
    assert all(np.bincount(groups.numbers[classes == c]).max() <= 15 for c in range(3))


def test_the_trees_find_close_pairs_and_compare_a_bounded_number(monkeypatch):
    monkeypatch.setattr(similarity, "_LEAF", 300)
    random = np.random.default_rng(0)
    vectors = random.normal(size=(1500, 30)).repeat(2, axis=0) + random.normal(0, 0.1, (3000, 30))
    vectors = (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)
    around = similarity.Neighbourhood.of(vectors, np.zeros(3000, np.intp))

    assert (around.nearest[:, 0] == np.arange(3000) ^ 1).mean() > 0.97
    assert all(len(set(row)) == len(row) for row in around.nearest.tolist())
    assert max(map(len, similarity._leaves(vectors, np.arange(3000), 100, random))) <= 100


def test_empty_values_have_no_code():
    assert codes_of(["a", "", "b", None, "a"]).tolist() == [0, -1, 1, -1, 0]


@pytest.mark.parametrize(("matches", "is_shared"), [(2, False), (20, True)])
def test_a_few_chance_matches_do_not_tie_a_large_held_out_group_to_training(matches, is_shared):
    rows = np.arange(300)
    groups = Groups(rows.clip(max=200), rows % 2, rows >= 200)
    links = np.column_stack([rows[:matches], rows[200 : 200 + matches]])
    _, links, strong = groups.without_stray(("looks", links, np.zeros(matches, bool)))
    groups.join(links, strong, seen=True)
    assert np.isin(groups.numbers[200:], groups.numbers[:200]).all() == is_shared
