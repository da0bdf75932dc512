"""Measure how far DecodeJpeg is from the installed TensorFlow's, for docs/numerics.md."""

import io
import itertools
from collections import defaultdict

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter

from tests.ops import outcomes
from tests.ops.declare import case, op, strings
from tests.ops.reference import TensorFlow

LAYOUTS = {"gray": "L", "CMYK": "CMYK", "4:4:4": "RGB", "4:2:2": "RGB", "4:2:0": "RGB"}
SIZES = [(3, 4), (37, 53), (96, 128)]


def files(layout):
    """Yield blurred noise with sharp edges of colour, in each size, both baseline and progressive."""
    rng = np.random.default_rng(0)
    for size, (quality, progressive) in itertools.product(SIZES, [(75, False), (95, True)]):
        field = gaussian_filter(rng.normal(size=(*size, 3)), (3, 3, 0))
        pixels = np.clip(128 + 40 * field / field.std() + 30 * np.sign(field), 0, 255).astype(np.uint8)
        options = {"quality": quality, "progressive": progressive} | (
            {"subsampling": layout} if ":" in layout else {}
        )
        Image.fromarray(pixels).convert(LAYOUTS[layout]).save(file := io.BytesIO(), "JPEG", **options)
        yield strings(file.getvalue())


def calls(layout, **attrs):
    for data, ratio, channels in itertools.product(files(layout), (1, 2, 4, 8), (0, 1, 3)):
        if (layout, channels) != ("CMYK", 1):
            yield "whole", op.DecodeJpeg(data, ratio=ratio, channels=channels, **attrs)
    for data, window in itertools.product(
        list(files(layout))[2:], ([3, 5, 20, 30], [16, 16, 9, 21], [1, 33, 30, 8])
    ):
        yield "cropped", op.DecodeAndCropJpeg(data, window, **attrs)


def main():
    with TensorFlow() as tensorflow:
        for method, fancy, layout in itertools.product(("", "INTEGER_ACCURATE"), (True, False), LAYOUTS):
            errors = defaultdict(list)
            for part, call in calls(layout, dct_method=method, fancy_upscaling=fancy):
                [[ours]], [[theirs]] = outcomes.run(case(call)), tensorflow.run(case(call))
                errors[part].append(np.abs(ours.astype(int) - theirs))
            for part, found in errors.items():
                most, mean = max(each.max() for each in found), max(each.mean() for each in found)
                print(f"{method=} {fancy=} {layout} {part}: max {most}, mean {mean:.2f}")


if __name__ == "__main__":
    main()
