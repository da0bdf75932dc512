from tests.ops.declare import floats, op, strings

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
]
