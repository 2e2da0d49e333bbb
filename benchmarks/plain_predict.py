"""The usual prediction script: rebuild the network, load its weights, and loop over the files.

python benchmarks/plain_predict.py weights.pth CLASSES FILE_OR_FOLDER
"""

import sys
from pathlib import Path

import torch
from PIL import Image
from torchvision import models
from torchvision import transforms as T

weights, classes, target = sys.argv[1], int(sys.argv[2]), Path(sys.argv[3])
model = models.resnet18(num_classes=classes)
model.load_state_dict(torch.load(weights))
model.eval()
normalise = T.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
transform = T.Compose([T.Resize((224, 224)), T.ToTensor(), normalise])

with torch.no_grad():
    for path in sorted(target.rglob("*.*")) if target.is_dir() else [target]:
        probabilities = model(transform(Image.open(path).convert("RGB"))[None]).softmax(1)[0]
        print(path, int(probabilities.argmax()), float(probabilities.max()))
