import numpy as np

from tests.ops.declare import floats, op

IMAGES = floats(2, 3, 3, 3, low=0, high=1)
TIES = np.float32(list(np.ndindex(2, 2, 2)))[None] / 2

CASES = [
    *(each(x) for each in (op.RGBToHSV, op.HSVToRGB) for x in (IMAGES, TIES, floats(2, 4), floats())),
    op.HSVToRGB(np.float32([[0, np.nan, 0.5], [1.5, 2, -1]])),
    *(op.AdjustHue(x, delta) for x in (IMAGES, TIES) for delta in (-0.7, 0.4)),
    *(op.AdjustSaturation(x, scale) for x in (IMAGES, TIES) for scale in (0.5, 3.0)),
    op.AdjustContrastv2(floats(2, 3, 4, 2), 1.5),
    op.AdjustContrastv2(floats(3, 4), 1.5),
]
