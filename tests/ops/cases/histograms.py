import numpy as np

from tests.ops.declare import floats, ints, op

CASES = [
    *(op.Bincount(ints(2, 4, low=0, high=5), 4, weights) for weights in (floats(2, 4), floats(0))),
    op.Bincount(np.int32([-1]), 4, floats(0)),
    op.DenseBincount(ints(8, low=0, high=5), 4, floats(8)),
    *(op.DenseBincount(ints(2, 6, low=0, high=5), 4, ints(0), binary_output=flag) for flag in (False, True)),
    op.DenseBincount(ints(3, low=0), 4, floats(2)),
    *(op.HistogramFixedWidth(floats(4, 5), ends, 4) for ends in ([-2.0, 3.0], [1.0, 1.0])),
    op.HistogramFixedWidth(ints(20), [-5, 5], 3),
]
