from tests.ops.cases.pooling import FLAT, SOLID
from tests.ops.declare import floats, op

IMAGE, POOLED = floats(2, 3, 4, 2, low=0, high=1 / 16), floats(2, 2, 4, 2)
VOLUME, POOLED_VOLUME = floats(1, 3, 3, 2, 1, low=0, high=1 / 16), floats(1, 3, 2, 2, 1)


def gradient(each, pool, image, gradients, *window, **attrs):
    """A node is shared, where a random array would be drawn again."""
    x = op.Identity(image)
    pooled = pool(x, padding="SAME", **(attrs or FLAT))
    return each(x, pooled, gradients, *window, padding="SAME", **attrs)


CASES = [
    op.AvgPoolGrad([2, 3, 4, 2], POOLED, padding="SAME", **FLAT),
    op.AvgPoolGrad([2, 3, 4, 2], floats(2, 1, 2, 2), padding="VALID", **FLAT),
    op.AvgPool3DGrad([1, 3, 3, 2, 1], POOLED_VOLUME, padding="SAME", **SOLID),
    gradient(op.MaxPoolGrad, op.MaxPool, IMAGE, POOLED, **FLAT),
    gradient(op.MaxPoolGradV2, op.MaxPool, IMAGE, POOLED, *FLAT.values()),
    gradient(op.MaxPool3DGrad, op.MaxPool3D, VOLUME, POOLED_VOLUME, **SOLID),
    gradient(op.MaxPoolGradGrad, op.MaxPool, IMAGE, floats(2, 3, 4, 2), **FLAT),
    gradient(op.MaxPoolGradGradV2, op.MaxPool, IMAGE, floats(2, 3, 4, 2), *FLAT.values()),
    gradient(op.MaxPool3DGradGrad, op.MaxPool3D, VOLUME, floats(1, 3, 3, 2, 1), **SOLID),
    op.MaxPoolGradWithArgmax(
        IMAGE, POOLED, op.MaxPoolWithArgmax(IMAGE, padding="SAME", **FLAT)[1], padding="SAME", **FLAT
    ),
]
