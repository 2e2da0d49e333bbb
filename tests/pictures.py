"""Generated pictures whose classes even a random network tells apart."""

import io

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

COLOURS = {"blue": (40, 60, 200), "green": (50, 180, 60), "red": (200, 50, 40), "grey": (120,) * 3}


def picture(colour, seed, size=(48, 40)):
    """Smooth noise around a colour; no two seeds look alike."""
    random = np.random.default_rng([seed, *COLOURS[colour]])
    coarse = np.array(COLOURS[colour]) + random.normal(0, 30, (6, 6, 1))
    return Image.fromarray(coarse.clip(0, 255).astype(np.uint8)).resize(size, Image.BICUBIC)


def write_classes(folder, counts, first_seed=0, names=None):
    """`counts` maps colours to numbers of pictures; `names` may give their folders other names."""
    for colour, count in counts.items():
        class_folder = folder / (names or {}).get(colour, colour)
        class_folder.mkdir(parents=True, exist_ok=True)
        for seed in range(first_seed, first_seed + count):
            picture(colour, seed).save(class_folder / f"{colour}{seed}.png")
    return folder


def write_splits(folder, colours=("blue", "green", "red"), **counts):
    for index, (split, count) in enumerate(counts.items()):
        write_classes(folder / split, dict.fromkeys(colours, count), first_seed=1000 * index)
    return folder


def thing(number):
    """A scene of coloured patches. Its look says nothing about any label."""
    random = np.random.default_rng([7, number])
    patches = random.integers(0, 256, (4, 3))[random.integers(0, 4, (7, 7))]
    return Image.fromarray(patches.astype(np.uint8)).resize((64, 64), Image.BICUBIC)


def view(number, shot):
    """The thing cropped, mirrored and lit a little differently each time."""
    random = np.random.default_rng([number, shot])
    left, top = random.integers(0, 7, 2).tolist()
    image = thing(number).crop((left, top, left + 58, top + 58))
    image = ImageOps.mirror(image) if shot % 2 else image
    return ImageEnhance.Brightness(image).enhance(random.uniform(0.85, 1.1))


def write_things(folder, name, things=range(40), shots=range(4)):
    """`name` gives the path for a label, a thing and a shot. The labels mean nothing."""
    for number in things:
        for shot in shots:
            path = folder / name("ab"[number % 2], number, shot)
            path.parent.mkdir(parents=True, exist_ok=True)
            view(number, shot).save(path)
    return folder


def noise(count, side, seed):
    grey = np.random.default_rng(seed).normal(120, 12, (count, side, side, 1))
    return grey.repeat(3, axis=3).clip(0, 255).astype(np.uint8)


def placed(count, seed, side=64):
    """The same square in one of four places, which is its class. Mirroring swaps 0 and 1."""
    images, labels = noise(count, side, seed), np.arange(count) % 4
    shifts = np.random.default_rng(seed).integers(-2, 3, (count, 2))
    for image, label, shift in zip(images, labels, shifts, strict=True):
        y, x = np.array(divmod(label, 2)) * side // 4 + side // 4 + side // 16 + shift
        image[y : y + side // 8, x : x + side // 8] = 250
    return images, labels


def specked(count, seed, side=128):
    """Blotchy surfaces, half of them with a small red speck. Also gives each speck's corner."""
    random = np.random.default_rng(seed)
    coarse = random.normal(120, 40, (count, 5, 5, 3)).clip(0, 255).astype(np.uint8)
    images = np.stack([Image.fromarray(c).resize((side, side), Image.BICUBIC) for c in coarse])
    labels, corners = np.arange(count) % 2, random.integers(8, side - 14, (count, 2))
    for image, (y, x) in zip(images[1::2], corners[1::2], strict=True):
        image[y : y + 6, x : x + 6] = 255, 0, 0
    return images, labels, corners


def encoded(image, kind="PNG"):
    image.save(buffer := io.BytesIO(), kind)
    return buffer.getvalue()
