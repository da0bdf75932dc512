import numpy as np

from tests.ops.declare import floats, op


def unit(*shape):
    return floats(*shape, low=0, high=1)


BOXES, SCORES = unit(12, 4), unit(12)
DISTINCT = (np.arange(36, dtype=np.float32) * 11 % 37 / 37).reshape(
    2, 6, 3
)  # TensorFlow's ties are arbitrary.

CASES = [
    op.NonMaxSuppression(BOXES, SCORES, 5, iou_threshold=0.1),
    *(op.NonMaxSuppressionV2(BOXES, SCORES, 20, overlap) for overlap in (0.0, 0.2, 1.5)),
    op.NonMaxSuppressionV3(BOXES, SCORES, 20, 0.2, 0.5),
    op.NonMaxSuppressionV3(BOXES, unit(3), 20, 0.2, 0.5),
    op.NonMaxSuppressionV3(unit(600, 4), unit(600), 600, 0.05, 0.1),
    op.NonMaxSuppressionV4(BOXES, SCORES, 9, 0.1, 0.5, pad_to_max_output_size=True),
    *(op.NonMaxSuppressionV5(BOXES, SCORES, 9, 0.1, 0.3, sigma) for sigma in (0.0, 0.1)),
    op.NonMaxSuppressionV5(BOXES, SCORES, 15, 0.1, 0.3, 0.1, pad_to_max_output_size=True),
    op.NonMaxSuppressionV4(BOXES, SCORES, 3, 0.1, 2.0, pad_to_max_output_size=True),
    op.NonMaxSuppressionV4(unit(0, 4), unit(0), 3, 0.1, 0.5, pad_to_max_output_size=True),
    op.NonMaxSuppressionWithOverlaps(unit(12, 12), SCORES, 5, 0.6, 0.1),
    op.CombinedNonMaxSuppression(floats(2, 6, 1, 4, low=-1, high=2), DISTINCT, 2, 7, 0.2, 0.3),
    op.CombinedNonMaxSuppression(
        floats(2, 6, 3, 4), DISTINCT, 1, 7, 0.2, 0.3, pad_per_class=True, clip_boxes=False
    ),
    op.DrawBoundingBoxes(floats(1, 5, 4, 3), np.float32([[[0, 0, 1, 0.7], [0.3, -1, 0.8, 2], [1, 1, 0, 0]]])),
    op.DrawBoundingBoxesV2(floats(1, 5, 4, 1), floats(1, 12, 4, low=-0.5, high=1.5), floats(2, 3)),
]


def generate(rng):
    count, sigma = rng.randint(1, 400), rng.choice([0.0, 0.5])
    scores = np.float32([rng.random() for _ in range(count)])
    yield op.NonMaxSuppressionV5(unit(count, 4), scores, rng.randint(0, 50), rng.random(), 0.1, sigma)
    images, classes = rng.randint(1, 3), rng.randint(1, 5)
    distinct = rng.sample(range(size := images * count * classes), size)
    yield op.CombinedNonMaxSuppression(
        floats(images, count, rng.choice([1, classes]), 4, low=-0.2, high=1.2),
        np.float32(distinct).reshape(images, count, classes) / size,
        *(rng.randint(1, 30), rng.randint(1, 60), rng.random(), rng.random()),
        pad_per_class=rng.random() < 0.5,
        clip_boxes=rng.random() < 0.5,
    )
