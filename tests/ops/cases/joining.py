import numpy as np

from tests.ops.declare import const, floats, ints, op, strings

CASES = [
    op.ConcatV2([floats(2, 1), floats(2, 3), floats(2, 0)], -1),
    op.ConcatV2([floats(2, 1), floats(3, 3)], 1),
    op.Pack([floats(2, 3), floats(2, 3)], axis=-2),
    op.Pack([strings(b"a\0"), strings("b")]),
    op.Pack([floats(2), floats(3)]),
    op.Unpack(floats(3, 2), num=2, axis=1),
    op.Unpack(strings([b"a\0", b"b"]), num=2),
    op.Unpack(floats(3, 2), num=2),
    op.Split(1, floats(2, 4), num_split=2),
    op.Split(0, floats(3), num_split=2),
    op.SplitV(floats(5, 2), [1, -1, 0], 0, num_split=3),
    op.SplitV(floats(5), [1, 2], 0, num_split=2),
    op.Tile(floats(2, 3), [2, 1]),
    op.Tile(floats(2, 3), [0, 2]),
    op.Tile(floats(2), [-1]),
    op.Pad(floats(2, 1), [[1, 0], [0, 2]]),
    op.Pad(floats(2), [[-1, 0]]),
    op.PadV2(floats(2), [[1, 2]], floats()),
    op.PadV2(strings(["a"]), [[1, 1]], strings("b")),
    op.Concat(1, [floats(2, 1), floats(2, 3)]),
    *(op.ConcatOffset(axis, [[2, 3], [2, 5], [2, 1]]) for axis in (0, -1)),
    op.DynamicStitch(
        [np.int32([[2, 0]]), np.int32(1), np.int32([0])], [floats(1, 2, 3), floats(3), floats(1, 3)]
    ),
    op.DynamicStitch([np.int32([-1, 0])], [floats(2)]),
    op.ParallelDynamicStitch([np.int32([1]), np.int32([0])], [strings(["a"]), strings(["b"])]),
    *(op.DynamicPartition(floats(2, 3, 2), ints(2, 3, low=0, high=2), num_partitions=n) for n in (4, 1)),
    op.ParallelConcat([const(floats(1, 3)), const(floats(1, 3))], shape=[2, 3]),
    *(
        each(floats(*shape), [[1, 2], [0, 3]], mode=mode)
        for each, shapes in ((op.MirrorPad, ([3, 4], [2, 3])), (op.MirrorPadGrad, ([6, 7], [5, 6])))
        for shape in shapes
        for mode in ("REFLECT", "SYMMETRIC")
    ),
]
