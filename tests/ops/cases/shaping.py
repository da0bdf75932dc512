from tests.ops.declare import floats, ints, op, strings

CASES = [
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
]
