import numpy as np

from tests.ops.declare import floats, ints, op, strings

CASES = [
    op.LinSpace(1.0, float("inf"), 3),
    *(
        each(x)
        for each in (op.Shape, op.Size, op.Rank, op.ZerosLike, op.OnesLike)
        for x in (floats(2, 3), ints())
    ),
    op.ShapeN([floats(2, 0), floats()], out_type="int64"),
    op.ZerosLike(strings(["a"])),
    *(op.Reshape(floats(2, 3), shape) for shape in ([3, -1], [6], [4, -1], [-1, -1])),
    op.Reshape(floats(0, 4), [0, -1, 2]),
    *(op.ExpandDims(floats(2, 3), axis) for axis in (0, -1, 3, [[1]], [0, 1])),
    *(op.Squeeze(floats(1, 2, 1), squeeze_dims=axes) for axes in ([], [-1], [1])),
    *(op.Transpose(floats(2, 3, 2), order) for order in ([1, 2, 0], [0, 0, 1], [0, 1])),
    op.Fill([2, 3], floats()),
    op.Fill([2], strings(b"a\0")),
    op.Fill([-1], floats()),
    op.BroadcastTo(floats(2, 1), [2, 2, 3]),
    op.BroadcastTo(floats(2), [3]),
    *(
        op.Range(*bounds)
        for bounds in ([1, 8, 3], [5, 0, -2], [0.0, 1.0, 0.3], [2, 2, 1], [0, 5, 0], [5, 0, 1])
    ),
    op.ConjugateTranspose(floats(2, 3, dtype="complex64"), [1, 0]),
    *(op.InvertPermutation(np.int32(x)) for x in ([2, 0, 1], [0, 0], [-1, 0])),
    *(
        each(*shapes)
        for each in (op.BroadcastArgs, op.BroadcastGradientArgs)
        for shapes in (([2, 1, 3], [4, 1]), ([1, 2], [1, 2]), ([1, 1], [1]), ([0], []), ([2], [3]))
    ),
    *(op.UnravelIndex(x, [2, 3]) for x in (ints(4, low=0, high=5), np.int32(4), np.int32([6]))),
    op.Empty([2, 3], dtype="float32", init=True),
    *(op.OneHot(ints(2, 3, low=-1, high=3), 3, floats(), floats(), axis=axis) for axis in (-1, 0, 1, 3)),
    op.OneHot(np.int32(1), 2, strings("on"), strings("off")),
    *(op.LinSpace(floats(), floats(), count) for count in (0, 1, 4)),
    op.DeepCopy(floats(2)),
]
