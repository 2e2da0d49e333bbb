import http.server
import os
import subprocess
import sys

import pytest
import safetensors.torch
import torch

FETCH = """
from regraft.networks.registry import find_model, published_weights
print(published_weights(find_model("resnet18"))["weight"].tolist())
"""


@pytest.mark.slow
def test_weights_come_from_a_mirror_with_a_timeout_of_decades(serving, tmp_path):
    content = safetensors.torch.save({"weight": torch.tensor([1.0, 2.0])})

    class Mirror(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(200 if self.path.endswith("model.safetensors") else 404)
            self.send_header("X-Repo-Commit", "0" * 40)
            self.send_header("ETag", '"1"')
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(content)

    environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
    environment |= {"HF_ENDPOINT": serving(Mirror), "HF_HOME": str(tmp_path)}
    environment["HF_HUB_ETAG_TIMEOUT"] = "1500000000"
    result = subprocess.run(
        [sys.executable, "-c", FETCH], env=environment, capture_output=True, text=True
    )

    assert result.stdout.strip() == "[1.0, 2.0]", result.stderr
