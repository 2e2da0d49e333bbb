from pathlib import Path

import pytest

import regraft
from pictures import write_classes
from regraft.errors import InputError
from regraft.runs.run_folder import read_seen


@pytest.mark.slow
def test_backbones_share_one_catalog_and_a_failure_spares_the_rest(tiny_resnet, tiny_vit, tmp_path):
    data = write_classes(tmp_path, {"red": 15, "blue": 15})
    options = {
        "size": 16,
        "settings": {"data.test_fraction": 0.3},
        "recipe": "probe",
        "device": "cpu",
    }
    found = regraft.compare(data, models=[tiny_resnet, "vgg-a", tiny_vit], out="out", **options)
    first, second, failed = found.models

    assert (failed.name, "cannot take" in failed.error) == ("vgg-a", True)
    catalogs = {Path(model.run, "catalog.json.gz").read_bytes() for model in (first, second)}
    assert len(catalogs) == 1
    assert first.validation >= second.validation
    for model in (first, second):
        assert model.interval == regraft.Run(model.run).metrics.accuracy_interval
        assert model.megabytes == Path(model.run, "model.onnx").stat().st_size / 1e6
        assert model.milliseconds > 0
    assert Path("out/comparison.png").stat().st_size > 10_000
    with pytest.raises(InputError, match="never overwritten"):
        regraft.compare(data, models=[tiny_resnet], out="out")


def test_a_misspelt_name_is_refused_before_any_is_trained(photos, tiny_resnet):
    with pytest.raises(InputError, match="did you mean"):
        regraft.compare(photos, models=[tiny_resnet, "resnet18x"])
    assert not Path("runs").exists()


@pytest.mark.slow
def test_every_backbone_remembers_the_groups(tiny_resnet, tiny_vit, tmp_path):
    data = write_classes(tmp_path / "old", {"red": 10, "blue": 10})
    options = {"size": 32, "group": r"(\D+\d)\d*\.", "progress": False}
    found = regraft.compare(data, models=[tiny_resnet, tiny_vit], **options)

    for model in found.models:
        assert set(read_seen(Path(model.run)).groups) >= {"red5", "blue9"}


def test_data_that_no_backbone_could_take_is_refused_once(tiny_resnet, tmp_path):
    with pytest.raises(InputError, match=r"^\S+ has only one class"):
        regraft.compare(write_classes(tmp_path, {"red": 3}), models=[tiny_resnet], out="out")
    assert not Path("out").exists()
