import json
import shutil
from pathlib import Path

import pytest
import safetensors.torch
import timm
import torch
import torchvision

from regraft.errors import InputError
from regraft.images.framing import Framing
from regraft.inference.spec import Architecture
from regraft.networks.backbone import build_backbone
from regraft.networks.imagenet import imagenet_names
from regraft.networks.modelfile import load_classifier, read_metadata
from regraft.networks.registry import find_model, published_weights
from regraft.networks.vgg import VggNetwork
from regraft.recipe.schema import Vgg
from regraft.runtime.devices import choose_device
from regraft.runtime.frozen import frozen_copy


@pytest.mark.parametrize(
    "name",
    [
        "test_resnet",
        "test_convnext",
        "test_efficientnet",
        "mobilenetv3_small_050",
        "test_vit",
        "vgg11",
    ],
)
def test_taps_leave_the_final_features_equal_to_timms(name):
    backbone = build_backbone(Architecture(name=name), Framing(64, 96)).eval()
    images = torch.randn(2, 3, 64, 96)
    with torch.no_grad():
        final, *tapped = backbone(images, backbone.default_taps)

        assert torch.allclose(final, backbone.net(images), atol=1e-5)
        assert backbone.feature_map(images).ndim == 4
    assert len(tapped) >= 2
    assert not any(torch.equal(part, final) for part in tapped)


@pytest.mark.parametrize("name", ["test_resnet", "test_efficientnet", "mobilenetv3_small_050"])
def test_folding_batch_norm_changes_no_feature(name):
    backbone, images = (
        build_backbone(Architecture(name=name), Framing(64, 64)),
        torch.randn(4, 3, 64, 64),
    )
    for layer in backbone.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            torch.nn.init.uniform_(layer.weight, 0.5, 1)
    backbone.train()(images)  # moves the statistics off their starting values
    frozen = frozen_copy(backbone, choose_device("cpu", "fp32"))

    assert not any(isinstance(layer, torch.nn.BatchNorm2d) for layer in frozen.modules())
    for ours, theirs in zip(
        *(b.eval()(images, b.default_taps) for b in (frozen, backbone)), strict=True
    ):
        assert torch.allclose(ours, theirs, atol=1e-4)


def test_an_unknown_family_gives_its_final_features():
    backbone = build_backbone(Architecture(name="test_byobnet"), Framing(32, 32))
    assert backbone.widths(backbone.default_taps) == [backbone.net.num_features]


def test_a_transformer_sees_the_edge_of_a_size_that_is_not_whole_patches():
    backbone = build_backbone(Architecture(name="vit_tiny_patch16_224"), Framing(20, 40)).eval()
    images = torch.zeros(2, 3, 20, 40)
    images[1, :, -2:, -2:] = 5
    assert not torch.allclose(*backbone(images)[0])


def test_a_grey_stem_is_the_colour_stem_summed(tiny_resnet):
    entry = find_model(tiny_resnet)
    weights = published_weights(entry)
    colour = weights["conv1.0.weight"].clone()
    grey = build_backbone(
        Architecture(name=entry.architecture), Framing(28, 28, channels=1), weights
    )
    assert torch.allclose(grey.net.conv1[0].weight, colour.sum(1, keepdim=True))


@pytest.mark.parametrize(
    ("column", "layers", "millions"),
    [
        ("a", 11, 133),
        ("a-lrn", 11, 133),
        ("b", 13, 133),
        ("c", 16, 134),
        ("d", 16, 138),
        ("e", 19, 144),
    ],
)
def test_vgg_sizes_are_the_papers(column, layers, millions):
    with torch.device("meta"):
        model = torch.nn.Sequential(VggNetwork(f"vgg-{column}", Vgg()), torch.nn.Linear(4096, 1000))
    assert sum(parameter.ndim > 1 for parameter in model.parameters()) == layers
    assert round(sum(parameter.numel() for parameter in model.parameters()) / 1e6) == millions


def test_vgg_a_computes_what_torchvisions_does():
    theirs = torchvision.models.vgg.make_layers(torchvision.models.vgg.cfgs["A"], batch_norm=True)
    ours = VggNetwork("vgg-a", Vgg(batch_norm=True, top="pool"))
    ours.features.load_state_dict(theirs.state_dict())
    images = torch.randn(2, 3, 64, 64)
    assert torch.allclose(ours(images), theirs(images).mean((2, 3)), atol=1e-5)


def test_a_bare_name_gets_its_full_tag_and_its_own_preprocessing():
    bare, classic = find_model("resnet18"), find_model("resnet18.tv_in1k")
    assert (bare.name, bare.interpolation) == ("resnet18.a1_in1k", "bicubic")
    assert (classic.interpolation, classic.crop_fraction) == ("bilinear", 0.875)


def test_imagenet_names_are_in_the_order_of_the_models():
    names = list(imagenet_names().items())
    assert (len(names), names[278]) == (1000, ("n02119789", "kit fox"))


def rewritten(run, change):
    path = run.folder / "model.safetensors"
    spec = json.loads(read_metadata(path)["regraft"])
    del spec["crc32"]
    change(spec)
    safetensors.torch.save_file(
        safetensors.torch.load_file(path), "m.safetensors", {"regraft": json.dumps(spec)}
    )
    return Path("m.safetensors")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda spec: spec.update(format=3), "Upgrade Regraft"),
        (lambda spec: spec["framing"].update(height=10**6), "damaged"),
        (lambda spec: spec["architecture"].update(name="hf-hub:a/b"), "has no model"),
        (lambda spec: spec["architecture"].update(name="test_vit", taps=[]), "do not fit"),
    ],
)
def test_a_model_file_that_cannot_be_used_says_why(finished_run, change, message):
    with pytest.raises(InputError, match=message):
        load_classifier(rewritten(finished_run, change))


def test_a_model_file_cannot_make_timm_read_other_files(finished_run):
    options = {"checkpoint_path": "missing.pth", "pretrained": True}
    path = rewritten(finished_run, lambda spec: spec["architecture"].update(options=options))
    assert isinstance(load_classifier(path).backbone.net, timm.models.ResNet)


def test_a_folder_whose_weights_lack_a_layer_is_refused(fit, photos, tiny_resnet):
    path = Path(shutil.copytree(tiny_resnet, "model"), "model.safetensors")
    weights = safetensors.torch.load(path.read_bytes())
    safetensors.torch.save_file({k: v for k, v in weights.items() if "layer4" not in k}, path)
    with pytest.raises(InputError, match="layers empty"):
        fit(photos, model="model")
