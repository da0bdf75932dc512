from tests.ops.declare import floats, ints, op

GRIDS = [{}, {"align_corners": True}, {"half_pixel_centers": True}]
METHODS = [op.ResizeNearestNeighbor, op.ResizeBilinear, op.ResizeBicubic]
FILTERS = ["lanczos1", "lanczos3", "lanczos5", "gaussian", "box", "triangle", "keyscubic", "mitchellcubic"]
IMAGE = floats(1, 7, 3, 1)

CASES = [
    *(each(IMAGE, [3, 5], **grid) for each in METHODS for grid in GRIDS),
    *(each(ints(2, 2, 3, 2, low=0, dtype="uint8"), [3, 2]) for each in METHODS),
    *(op.ResizeArea(IMAGE, [3, 5], **grid) for grid in GRIDS[:2]),
    op.ResizeBilinear(IMAGE, [0, 2]),
    op.ResizeBilinear(IMAGE, [2, 2], align_corners=True, half_pixel_centers=True),
    *(op.ResizeBilinearGrad(floats(1, 3, 5, 1), IMAGE, **grid) for grid in GRIDS),
    *(op.ResizeBicubicGrad(floats(1, 3, 5, 1), IMAGE, **grid) for grid in GRIDS),
    *(op.ResizeNearestNeighborGrad(floats(1, 3, 5, 1), [7, 3], **grid) for grid in GRIDS),
    *(op.ScaleAndTranslate(IMAGE, [3, 5], [0.4, 1.5], [0.25, -1.0], kernel_type=name) for name in FILTERS),
    op.ScaleAndTranslate(IMAGE, [3, 5], [0.4, 1.5], [0.0, 0.0], antialias=False),
    op.ScaleAndTranslate(IMAGE, [3, 5], [0.0, 1.5], [0.0, 0.0]),
    op.ScaleAndTranslateGrad(floats(1, 3, 5, 1), IMAGE, [0.4, 1.5], [0.25, -1.0]),
]


def generate(rng):
    old, new = ([rng.randint(1, 30), rng.randint(1, 30)] for _ in range(2))
    yield from (each(floats(1, *old, 2), new, **rng.choice(GRIDS)) for each in METHODS)
    yield op.ResizeArea(floats(1, *old, 2), new, **rng.choice(GRIDS[:2]))
    scale = [after / before for before, after in zip(old, new, strict=True)]
    yield op.ScaleAndTranslate(floats(1, *old, 2), new, scale, [0.0, 0.0], kernel_type=rng.choice(FILTERS))
