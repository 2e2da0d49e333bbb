import json
import subprocess
import sys

import pytest

LOADING = """
import json, sys, torch, regraft
from regraft.runtime.allocator import keep_freed_memory

def state():
    return torch.get_num_threads(), torch.get_rng_state().tolist(), torch.is_grad_enabled()

torch.set_num_threads(64)
before = state()
regraft.load(sys.argv[1]).predict(sys.argv[2])
packages = {name.split(".")[1] for name in sys.modules if name.startswith("regraft.")}
print(json.dumps([state() == before, keep_freed_memory.cache_info().misses, sorted(packages)]))
"""


@pytest.mark.parametrize("model", ["finished_run", "tiny_resnet"])
def test_loading_a_model_leaves_the_process_alone_and_imports_no_training(model, photos, request):
    command = [sys.executable, "-c", LOADING, request.getfixturevalue(model), photos / "test"]
    unchanged, tunings, packages = json.loads(subprocess.check_output(command))

    assert (unchanged, tunings) == (True, 0)
    assert not {"training", "probing", "planning"} & set(packages)
