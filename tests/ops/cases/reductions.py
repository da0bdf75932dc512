import numpy as np

from tests.ops.declare import SPECIAL, bools, floats, ints, op

NUMERIC = [op.Max, op.Mean, op.Min, op.Prod, op.Sum]

CASES = [
    *(each(floats(2, 3, 2), [0, -1]) for each in NUMERIC),
    *(each(ints(2, 3), 1, keep_dims=True) for each in NUMERIC),
    *(each(floats(0, 2), [0]) for each in NUMERIC),
    *(each(SPECIAL, [0]) for each in NUMERIC),
    *(each(bools(*shape), [1]) for each in (op.All, op.Any) for shape in ([5, 2], [2, 0])),
    *(op.Sum(floats(2, 3), axes) for axes in ([], [2], [0, 0])),
    *(each(x, -1) for each in (op.ArgMax, op.ArgMin) for x in (floats(2, 4), np.int32([1, 1]), floats(2, 0))),
    op.Mean(floats(0, 2, dtype="complex64"), [0]),
    op.ArgMax(floats(3, 2), 0, output_type="int32"),
    *(op.EuclideanNorm(x, [1]) for x in (floats(2, 3), ints(2, 3))),
    *(
        each(floats(2, 5), axis, exclusive=flag, reverse=other)
        for each in (op.Cumsum, op.Cumprod, op.CumulativeLogsumexp)
        for axis, flag, other in ((0, False, False), (1, True, False), (-1, True, True))
    ),
    op.Cumsum(floats(2), 1),
]
