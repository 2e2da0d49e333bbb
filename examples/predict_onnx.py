"""Use an exported model with only Pillow, NumPy and ONNX Runtime.

python predict_onnx.py model.onnx photo.jpg
"""

import json
import sys

import numpy as np
import onnxruntime
from PIL import Image, ImageOps

session = onnxruntime.InferenceSession(sys.argv[1])
spec = json.loads(session.get_modelmeta().custom_metadata_map["regraft"])
framing, task = spec["framing"], spec["task"]
size = framing["width"], framing["height"]
resample = Image.Resampling[framing["interpolation"].upper()]

image = ImageOps.exif_transpose(Image.open(sys.argv[2]))
if framing.get("bands") or (framing.get("value_range") and len(image.getbands()) > 1):
    sys.exit("Pillow cannot read this model's bands. Use regraft.load(), or your own reader.")
if image.mode.startswith(("I", "F")):  # grey of over 8 bits, which convert() would clip
    values = np.asarray(image)
    black, white = framing.get("value_range") or (0, 4095 if values.max() < 4096 else 65535)
    levels = np.nan_to_num((np.float32(values) - black) * (255 / (white - black)))
    image = Image.fromarray(np.uint8(np.rint(levels).clip(0, 255)))
image = Image.alpha_composite(
    Image.new("RGBA", image.size, "white"), image.convert("RGBA")
).convert("RGB")
image = image.crop(
    [part * side for part, side in zip(framing["region"], image.size * 2, strict=True)]
)
if framing["fit"] == "pad":
    image = ImageOps.pad(image, size, resample)
elif framing["fit"] == "crop":
    image = ImageOps.fit(image, size, resample, bleed=(1 - framing["crop_fraction"]) / 2)
else:
    image = image.resize(size, resample)

# The file normalises by itself, and gives probabilities: do neither again.
pixels = np.atleast_3d(np.float32(image if framing["channels"] == 3 else image.convert("L")))
names = [output.name for output in session.get_outputs()]
values = session.run(names, {"pixels": pixels.transpose(2, 0, 1)[None]})
outputs = dict(zip(names, values, strict=True))
probabilities, novelty = outputs["probabilities"][0], outputs.get("novelty", [0])[0]

ranked = np.argsort(-probabilities)
thresholds = task["thresholds"] or [0.5 if task["kind"] == "multi-label" else None] * len(ranked)
answers = [i for i in ranked if thresholds[i] is not None and probabilities[i] >= thresholds[i]]
if task["kind"] == "single-label":
    best = np.argmax(probabilities * (task.get("class_weights") or 1))  # rare classes weigh more
    answers = answers[:1] or [best] * int(probabilities[best] >= task["unsure_below"])
if novelty > 1:
    answers = []
    print(f"Unknown: unlike the training images (novelty {novelty:.2f}).", file=sys.stderr)
print(json.dumps({spec["classes"][i]: float(probabilities[i]) for i in answers}))
