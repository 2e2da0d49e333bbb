"""`regraft serve` under 32 loopback clients, against predicting on the same photos as a folder.

    python benchmarks/serving.py model.onnx PHOTOS

Every tenth upload is cut short. Each answer is compared with the folder's. Linux only, for /proc.
"""

import argparse
import http.client
import json
import random
import re
import subprocess
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import regraft
from timing import REGRAFT, print_heading, print_row

HEAD = b'--x\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\n'


def client(port, expected, seed, deadline):
    draw, outcomes = random.Random(seed), Counter()
    connection = http.client.HTTPConnection("127.0.0.1", port)
    while time.monotonic() < deadline:
        truth, is_bad = draw.choice(expected), draw.random() < 0.1
        body = HEAD + Path(truth.path).read_bytes()[: 300 if is_bad else None] + b"\r\n--x--\r\n"
        connection.request(
            "POST", "/predict", body, {"Content-Type": "multipart/form-data; boundary=x"}
        )
        response = connection.getresponse()
        answer = json.loads(response.read())
        if response.status != 200:
            outcomes["refused" if is_bad and response.status == 422 else "failed"] += 1
        else:
            gap = abs(answer[0]["probabilities"][truth.label] - truth.confidence)
            outcomes["right" if gap < 1e-3 and not is_bad else "wrong"] += 1
    return outcomes


def megabytes(process):
    return (
        int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1])
        // 1000
    )


def main(model, photos, seconds):
    predictor, start = regraft.load(model), time.monotonic()
    expected = predictor.predict(photos)
    folder_rate = len(expected) / (time.monotonic() - start)

    with subprocess.Popen(
        [*REGRAFT, "serve", model, "--port", "0"], stderr=subprocess.PIPE, text=True
    ) as server:
        try:
            port = int(re.search(r"127\.0\.0\.1:(\d+)", server.stderr.readline())[1])
            with ThreadPoolExecutor(32) as pool:
                start = time.monotonic()
                clients = [
                    pool.submit(client, port, expected, seed, start + seconds) for seed in range(32)
                ]
                memory = [time.sleep(seconds / 4) or megabytes(server) for _ in range(4)]
                outcomes = sum((one.result() for one in clients), Counter())
            rate = outcomes["right"] / (time.monotonic() - start)
        finally:
            server.terminate()

    kinds = "right", "refused", "wrong", "failed"
    print_heading(*kinds, "Images a second", "Of the folder's rate", "MB at each quarter")
    print_row(
        *(outcomes[kind] for kind in kinds), f"{rate:.0f}", f"{rate / folder_rate:.0%}", memory
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("photos", type=Path)
    parser.add_argument("--seconds", type=float, default=60)
    main(**vars(parser.parse_args()))
