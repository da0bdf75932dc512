import numpy as np

from tests.ops.declare import floats, ints, op, strings

CASES = [
    *(op.ReverseV2(floats(2, 3), axes) for axes in ([], [-1], [0, 1], [1, -1], [2])),
    op.ReverseV2(strings(["a", "b"]), [0]),
    *(op.Reverse(floats(2, 3), flags) for flags in ([False, True], [True])),
    op.ReverseSequence(floats(3, 4, 2), ints(3, low=0, high=4), seq_dim=1),
    op.ReverseSequence(floats(4, 2, 3), ints(3, low=0, high=4), seq_dim=0, batch_dim=2),
    *(op.ReverseSequence(floats(1, 2), np.int64([length]), seq_dim=1) for length in (-1, 3)),
    op.Roll(floats(5), -7, 0),
    op.Roll(floats(3, 4), [1, 2, 1], [0, -1, 1]),
    op.Roll(floats(3), [1], [1]),
]
