import numpy as np

from tests.ops.declare import case, floats, op

IMAGES, BOXES, OWNERS = floats(2, 4, 5, 1), floats(3, 4, low=-0.25, high=1.25), [1, 0, 1]
METHODS, BOTH = ("bilinear", "nearest"), (False, True)
FILL_MODES = ("CONSTANT", "NEAREST", "REFLECT", "WRAP")
TRANSFORM = np.float32([[1.5, -2.25, 0.5, 2.75, 1, -4.25, 0, 0.0625]])
OFFSETS = np.float32([[0.25, -0.5], [1.5, 0.75]])

CASES = [
    op.CropAndResizeGradImage(floats(1, 2, 2, 1), floats(1, 4), [0], [-1, 4, 5, 1], T="float32"),
    *(
        op.CropAndResize(IMAGES, BOXES, OWNERS, [3, 2], method=each, extrapolation_value=9.0)
        for each in METHODS
    ),
    op.CropAndResize(IMAGES, BOXES, OWNERS, [1, 1]),
    op.CropAndResize(IMAGES, BOXES, [0, -1, 0], [1, 1]),
    *(
        op.CropAndResizeGradImage(floats(3, 3, 2, 1), BOXES, OWNERS, [2, 4, 5, 1], method=each, T="float32")
        for each in METHODS
    ),
    *(op.CropAndResizeGradBoxes(floats(3, rows, 2, 1), IMAGES, BOXES, OWNERS) for rows in (1, 3)),
    op.ImageProjectiveTransformV2(IMAGES, floats(2, 8, low=0, high=1), [3, 3], interpolation="NEAREST"),
    *(
        op.ImageProjectiveTransformV3(
            IMAGES, TRANSFORM, [4, 4], 9.0, interpolation="BILINEAR", fill_mode=mode
        )
        for mode in FILL_MODES
    ),
    *(
        each(
            IMAGES,
            [2, 3],
            OFFSETS,
            centered=centered,
            normalized=normalized,
            uniform_noise=False,
            noise="zero",
        )
        for each in (op.ExtractGlimpse, op.ExtractGlimpseV2)
        for centered in BOTH
        for normalized in BOTH
    ),
    case(op.ExtractGlimpse(IMAGES, [2, 3], OFFSETS), values=False),
]


def generate(rng):
    transform = np.float32([[*(rng.uniform(-4, 4) for _ in range(6)), 0, 0]])
    attrs = {"interpolation": rng.choice(METHODS).upper(), "fill_mode": rng.choice(FILL_MODES)}
    images = floats(2, rng.randint(1, 6), rng.randint(1, 6), 2)
    yield case(op.ImageProjectiveTransformV3(images, transform, [7, 7], 1.0, **attrs), tolerance=1e-4)
