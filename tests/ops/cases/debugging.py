import numpy as np

from tests.ops.declare import case, floats, op, strings

CASES = [
    *(op.Assert(np.array(truth), [floats(2), strings("why")]) for truth in (True, False, [True])),
    *(
        each(x, message="m")
        for each in (op.CheckNumerics, op.CheckNumericsV2)
        for x in (floats(2), floats(0), np.float16([np.inf]), np.float64(np.nan))
    ),
    *(op.EnsureShape(floats(2, 3), shape=shape) for shape in (None, [None, 3], [2], [2, 4])),
    case(op.Timestamp(), values=False),
]
