import numpy as np

from tests.ops.declare import floats, ints, op, strings

CASES = [
    op.Slice(floats(3, 4), [1, 1], [2, -1]),
    op.Slice(floats(3, 4), np.int32([1, 2]), [1, 2]),
    op.Slice(floats(3), [2], [2]),
    op.StridedSlice(floats(5, 4), [1, -1], [9, 0], [2, -2]),
    op.StridedSlice(floats(3, 4), [1, 1], [2, 2], [1, -1], begin_mask=1, end_mask=2),
    op.StridedSlice(floats(2, 3, 2), [0, 0, 1], [0, 0, 2], [1, 1, 1], new_axis_mask=1, ellipsis_mask=2),
    op.StridedSlice(floats(3, 2), np.int32([-1]), [0], [1], shrink_axis_mask=1),
    op.StridedSlice(strings([b"a\0", b"b"]), [0], [1], [1], shrink_axis_mask=1),
    op.StridedSlice(floats(3), [3], [4], [1], shrink_axis_mask=1),
    op.StridedSlice(floats(3), [0], [3], [0]),
    op.Gather(floats(4, 2), ints(3, low=0, high=3)),
    op.GatherV2(floats(2, 4), ints(2, 2, low=0, high=3), -1),
    op.GatherV2(floats(2, 3, 4), ints(2, 2, low=0, high=3), 2, batch_dims=1),
    op.GatherV2(strings([b"a\0", b"b"]), np.int32(0), 0),
    *(op.GatherV2(floats(4), np.int32([index]), 0) for index in (-1, 4)),
    op.StridedSliceGrad([4, 3], [1, -1], [3, 0], [1, 1], floats(2), shrink_axis_mask=2),
    op.StridedSliceGrad([5], [4], [0], [-2], floats(2)),
    op.StridedSliceGrad([5], [0], [3], [1], floats(1)),
    *(op.TensorStridedSliceUpdate(floats(4, 3), [3], [0], [-2], floats(*s)) for s in ([2, 3], [3], [2])),
]


def generate(rng):
    count = rng.randint(1, 4)
    begin, end, strides = ([rng.randint(-4, 4) for _ in range(count)] for _ in range(3))
    names = rng.sample(["begin", "end", "ellipsis", "new_axis", "shrink_axis"], 3)
    yield op.StridedSlice(
        floats(3, 4, 2), begin, end, strides, **{f"{n}_mask": rng.randrange(8) for n in names}
    )
