"""The expert's shortcut: DINOv2-S features at 224 in bf16, and scikit-learn's logistic regression.

python benchmarks/shortcut.py photos/
"""

import argparse
import json
from pathlib import Path

import timm
import torch
from sklearn.linear_model import LogisticRegression
from torch.utils.data import DataLoader
from torchvision import transforms as T

from plain import IMAGENET, dataset
from precision import HAS_BF16


def main(data):
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = timm.create_model("vit_small_patch14_dinov2.lvd142m", pretrained=True, img_size=224)
    model.to(device).eval()
    resize = T.Resize((224, 224), T.InterpolationMode.BICUBIC)
    transform = T.Compose([resize, T.ToTensor(), T.Normalize(*IMAGENET)])

    def features(training):
        pictures = dataset(data, training, transform)
        with torch.no_grad(), torch.autocast(device, torch.bfloat16, enabled=HAS_BF16):
            batches = DataLoader(pictures, 16, num_workers=2)
            return torch.cat(
                [model(x.to(device)).float().cpu() for x, _ in batches]
            ), pictures.targets

    head = LogisticRegression(max_iter=1000).fit(*features(training=True))
    print(json.dumps({"accuracy": head.score(*features(training=False))}))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    main(**vars(parser.parse_args()))
