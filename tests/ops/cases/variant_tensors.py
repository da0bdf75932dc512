import numpy as np

from tests.ops.declare import floats, op

FLOATS = {"element_dtype": "float32"}
A, B = op.TensorListFromTensor(floats(3, 2), -1), op.TensorListFromTensor(floats(3, 2), -1)
PAIR = op.Pack([A, B])

LISTS = [
    op.AddN([A, B, A]),
    op.AddN([A, op.TensorListReserve(-1, 3, **FLOATS)]),
    op.AddN([A, op.TensorListReserve(-1, 2, **FLOATS)]),
    op.ZerosLike(A),
    op.Unpack(op.AddN([PAIR, PAIR]), num=2)[1],
    op.Reshape(op.Reshape(A, [1, 1]), []),
    op.GatherV2(op.Tile(PAIR, [2]), np.int32(3), 0),
    op.StridedSlice(PAIR, [1], [2], [1], shrink_axis_mask=1),
    PAIR,
]
CASES = [*(op.TensorListStack(items, -1, **FLOATS) for items in LISTS), op.Shape(PAIR), op.Shape(A)]
