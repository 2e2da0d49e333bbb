"""What depends on the device. The CUDA tests run only where there is one."""

import copy
import sys
from unittest.mock import Mock, patch

import cloudpickle
import numpy as np
import pytest
import timm
import torch
from torch import nn
from torch.optim.optimizer import register_optimizer_step_pre_hook

import regraft
from regraft import parallel
from regraft.events import Note
from regraft.images.framing import Framing
from regraft.inference.onnx_runtime import open_session
from regraft.networks.backbone import Backbone
from regraft.recipe.schema import Augment, Recipe, Train
from regraft.runtime import devices, torch_extractor
from regraft.runtime.cuda_graphs import GraphedPass
from regraft.runtime.devices import Device, choose_device
from regraft.runtime.frozen import frozen_copy
from regraft.training.optimizers import build_optimizer

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")


def training(**stage):
    stage = Train(**{"epochs": 2, "batch_size": 16, "optimizer": "sgd", "lr": 0.01, **stage})
    return Recipe(precision="fp32", augment=Augment(mirror=True, mixup=0.2), stages=[stage])


class Cramped(nn.Sequential):
    """Runs out of memory with more images than it has room for."""

    def __init__(self, room):
        torch.manual_seed(0)
        super().__init__(nn.Conv2d(3, 8, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten())
        self.room = room

    def forward(self, images):
        if self.training and len(images) > self.room:
            raise torch.OutOfMemoryError
        return super().forward(images)


def test_out_of_memory_takes_the_same_step_in_smaller_passes(fit, photos, events):
    roomy, cramped = (fit(photos, model=Cramped(room), recipe=training()) for room in (99, 5))

    torch.testing.assert_close(
        cramped.model.state_dict(), roomy.model.state_dict(), atol=1e-4, rtol=5e-3
    )
    assert any("4 at a time" in event.text for event in events if isinstance(event, Note))
    with pytest.raises(regraft.RegraftError, match="too little memory"):
        fit(photos, model=Cramped(1), recipe=training())


class CrampedBackward(Cramped):
    def forward(self, images):
        features = nn.Sequential.forward(self, images)
        if features.requires_grad and len(images) > self.room:
            features.register_hook(out_of_memory)
        return features


def out_of_memory(_):
    raise torch.OutOfMemoryError


@pytest.mark.slow
def test_a_process_group_survives_running_out_of_memory_in_the_backward_pass(fit, photos):
    cloudpickle.register_pickle_by_value(sys.modules[__name__])
    roomy = fit(photos, model=CrampedBackward(99), recipe=training())
    cramped = fit(photos, model=CrampedBackward(5), recipe=training(), devices=2)
    torch.testing.assert_close(
        cramped.model.state_dict(), roomy.model.state_dict(), atol=1e-4, rtol=5e-3
    )


def test_sgd_has_no_momentum_after_a_skipped_first_step(finished_run):
    model = copy.deepcopy(finished_run.model)
    optimizer = build_optimizer(model, Train(optimizer="sgd"), 1.0)
    assert not any(optimizer.state[p]["momentum_buffer"].any() for p in model.parameters())


def test_the_loss_scale_of_fp16_skips_no_early_step(fit, photos, monkeypatch):
    taken = []
    with register_optimizer_step_pre_hook(
        lambda optimizer, *_: taken.append(not optimizer.found_inf)
    ):
        fit(photos, model=Cramped(99), recipe=training().changed(precision="fp16"))
    assert taken == [True] * 8


def test_weights_are_hashed_again_only_after_a_change(finished_run, monkeypatch):
    model, device = copy.deepcopy(finished_run.model), choose_device("cpu")
    monkeypatch.setattr(torch_extractor, "digest", hashing := Mock(wraps=torch_extractor.digest))
    keys = [torch_extractor.TorchExtractor(model, device).cache_key for _ in range(2)]
    with torch.no_grad():
        next(model.backbone.parameters()).add_(1)

    assert keys[0] == keys[1] != torch_extractor.TorchExtractor(model, device).cache_key
    assert hashing.call_count == len(model.backbone.state_dict()) + 1


def test_images_that_stay_on_the_device_train_the_same_model(fit, photos, monkeypatch):
    streamed = fit(photos, recipe=training(batch_size=7))
    monkeypatch.setattr(Device, "has_room_for", lambda self, size: True)
    assert fit(photos, recipe=training(batch_size=7)).history == streamed.history


@pytest.mark.parametrize(("precision", "error"), [("fp32", 1e-4), ("bf16", 0.05)])
def test_the_fast_transformer_layers_compute_what_timms_do(precision, error):
    torch.manual_seed(0)
    backbone = Backbone(timm.create_model("test_vit", num_classes=0), "test_vit", Framing(160, 160))
    images, device = torch.randn(3, 3, 160, 160), choose_device("cpu", precision)
    with torch.no_grad():
        expected = backbone.eval().net(images)
        with device.autocast():
            (ours,) = frozen_copy(backbone, device)(images)
    assert (ours - expected).norm() < error * expected.norm()


def test_a_copy_to_mps_blocks(monkeypatch):
    calls = []
    monkeypatch.setattr(torch.Tensor, "to", lambda self, *where, **how: calls.append(how))
    Device(torch.device("mps"), "fp32").upload(np.zeros(1, np.float32))
    assert calls == [{}]


def test_no_more_threads_than_a_container_allows(monkeypatch, exported_file):
    threads = torch.get_num_threads()
    monkeypatch.setattr(parallel, "_processors", lambda: 1)
    try:
        torch.set_num_threads(2)
        count = choose_device("cpu").computing(lambda _: torch.tensor(torch.get_num_threads()))
        assert (count(np.zeros((1, 1, 1, 1), np.uint8)), torch.get_num_threads()) == (1, 2)
        devices.claim_device("cpu")
        assert torch.get_num_threads() == 1
    finally:
        torch.set_num_threads(threads)
    assert open_session(exported_file).get_session_options().intra_op_num_threads == 1


@needs_cuda
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize("resident", [True, False])
def test_cuda_learns_what_the_cpu_does(fit, photos, monkeypatch, precision, resident):
    on_cpu = fit(photos, recipe=training())
    monkeypatch.setattr(Device, "has_room_for", lambda self, size: resident)
    on_gpu = fit(photos, recipe=training().changed(precision=precision), device="cuda")
    assert on_gpu.history[0].train_loss == pytest.approx(on_cpu.history[0].train_loss, rel=0.2)


@needs_cuda
def test_cuda_probes_and_compiles(fit, photos):
    settings = {"train.compile": choose_device("cuda").can_compile}
    assert fit(photos, epochs=1, settings=settings, device="cuda").metrics.accuracy == 1


@needs_cuda
@pytest.mark.parametrize(
    ("model", "settings"),
    [
        ("resnet18", {"train.ema": 0.9, "train.batch_norm": "precise"}),
        ("resnet18", {"precision": "fp16", "train.clip": 1, "head.dropout": 0.2}),
        ("resnet18", {"head.kind": "position", "train.layers": ["head"]}),
        ("resnet18", {"head.kind": "patches", "precision": "bf16"}),
        ("vit_tiny_patch16_224", {"train.optimizer": "adamw", "train.lr": 1e-4}),
        ("convnext_atto", {}),
        ("efficientnet_b0", {}),
        ("mobilenetv3_small_050", {}),
        ("vgg11", {}),
    ],
)
def test_a_cuda_graph_trains_as_plain_steps_do(fit, photos, monkeypatch, model, settings):
    def losses():
        recipe, given = training(epochs=3, batch_size=8, lr=1e-4), {"model.pretrained": False}
        options = {"model": model, "size": 64, "settings": given | settings, "device": "cuda"}
        history = fit(photos, recipe=recipe, **options).history
        return np.array([(epoch.train_loss, epoch.validation_loss) for epoch in history])

    replay = torch.cuda.CUDAGraph.replay
    with patch.object(torch.cuda.CUDAGraph, "replay", autospec=True, side_effect=replay) as seen:
        graphed = losses()
    monkeypatch.setattr(GraphedPass, "_has_room", lambda self: False)

    assert seen.call_count > 10
    assert graphed == pytest.approx(losses(), rel=0.02)
