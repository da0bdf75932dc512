import numpy as np

from tests.ops.declare import case, floats, op

BOXES = np.float32([[[0.1, 0.2, 0.5, 0.9], [0.5, 0.5, 0.5, 0.5]]])
NONE = floats(1, 0, 4)


def crops(size, boxes, share, seed, **attrs):
    seeded = op.SampleDistortedBoundingBoxV2(size, boxes, share, seed=seed, **attrs)
    yield case(seeded, seeded)
    yield op.StatelessSampleDistortedBoundingBox(size, boxes, share, [seed, 2], **attrs)


CASES = [
    op.SampleDistortedBoundingBox([40, 50, 3], BOXES, seed=1, min_object_covered=0.7),
    *crops([48, 31, 3], BOXES, 0.5, 3),
    *crops([9, 200, 1], NONE, 0.1, 4, use_image_if_no_bounding_boxes=True),
    *crops([20, 20, 3], BOXES, 1.5, 5, max_attempts=3),
    *crops([20, 20, 3], NONE, 0.1, 6),
    *crops([20, 20, 3], BOXES * 2, 0.1, 7),
    *crops([20, 20, 3], BOXES, 0.1, 8, area_range=[0.5, 2.0]),
]


def generate(rng):
    size = [rng.randint(1, rng.choice([9, 999])), rng.randint(1, rng.choice([9, 999])), 3]
    ranges = {
        "area_range": [rng.uniform(0.01, 0.6), rng.uniform(0.5, 1)],
        "aspect_ratio_range": [rng.uniform(0.2, 1), rng.uniform(0.9, 4)],
    }
    yield from crops(size, floats(1, 3, 4, low=0, high=1), rng.random(), rng.randint(1, 999), **ranges)
