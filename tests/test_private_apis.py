"""Each private part of torch, timm and Ray is used in one file. These fail when one moves."""

import inspect
import re
from pathlib import Path

import pytest
import torch

import regraft
from regraft.networks.registry import find_model, published_weights
from regraft.runtime import torch_private

SOURCE = Path(regraft.__file__).parent
HOMES = {
    "torch|dist|nn": "runtime/torch_private.py",
    "timm": "networks/registry.py",
    "ray|tune": "search/ray_cluster.py",
}


@pytest.mark.parametrize("library", HOMES)
def test_private_names_are_used_in_one_file(library):
    private = re.compile(rf"\b({library})(\.\w+)*(\.| import )_[a-zA-Z]")
    users = [path for path in SOURCE.rglob("*.py") if private.search(path.read_text("utf-8"))]
    assert users == [SOURCE / HOMES[library]]


def test_torch_still_says_what_the_processor_has():
    assert {torch_private.has_avx512_bf16(), torch_private.onednn_has_bf16()} <= {True, False}
    assert torch_private.onednn_has_linear() == torch.backends.mkldnn.is_available()


def test_every_batch_norm_still_has_one_base():
    kinds = torch.nn.BatchNorm1d, torch.nn.BatchNorm2d, torch.nn.SyncBatchNorm
    assert all(issubclass(kind, torch_private.BatchNorm) for kind in kinds)


def test_a_process_group_can_still_be_aborted():
    inspect.signature(torch.distributed.distributed_c10d._abort_process_group).bind()


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="there is no oneDNN")
@pytest.mark.parametrize("then_gelu", [False, True])
@torch.no_grad()
def test_a_packed_product_equals_a_linear_layers(then_gelu):
    torch.manual_seed(0)
    linear, values = torch.nn.Linear(8, 4), torch.randn(5, 8)
    packed = torch_private.pack_weight(linear.weight, 5)
    expected = torch.nn.functional.gelu(linear(values)) if then_gelu else linear(values)
    torch.testing.assert_close(
        torch_private.packed_linear(values, packed, linear.bias, then_gelu), expected
    )


def test_timm_still_reads_a_folder_that_it_saved(tiny_resnet):
    entry = find_model(tiny_resnet)
    assert entry.architecture == "test_resnet"
    assert "bn1.weight" in published_weights(entry)


def test_ray_still_starts_its_dashboard_through_the_function_that_is_replaced():
    """Read from its source: to find out by starting Ray would start the dashboard."""
    node = pytest.importorskip("ray._private.node")
    assert "ray._private.services.start_api_server(" in inspect.getsource(node.Node)
    assert "ENABLE_RAY_CLUSTER" in inspect.getsource(node.ray._private.services)
    assert hasattr(node.ray._private.ray_constants, "ENABLE_RAY_CLUSTER")
