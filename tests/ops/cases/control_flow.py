import numpy as np

from tests.ops.declare import floats, function, ints, op, strings

NEGATE = function(op.Neg, "float32")
SQUARE = function(op.Square, "float32")
BELOW_THREE = function(lambda i, x: op.Less(i, 3), "int32", "float32")
DOUBLE = function(lambda i, x: (op.AddV2(i, 1), op.AddV2(x, x)), "int32", "float32")
ADD_INDEX = function(op.AddV2, "int32", "int32")

CASES = [
    *(op.ToBool(x) for x in (np.int32(0), np.float32(2), floats(0), floats(2), strings(""), strings("a"))),
    *(
        each(np.bool_(truth), [floats(2)], then_branch=NEGATE, else_branch=SQUARE, Tout=["float32"])
        for each in (op.If, op.StatelessIf, op._If)
        for truth in (True, False)
    ),
    *(
        each(np.int32(index), [floats(2)], branches=[NEGATE, SQUARE], Tout=["float32"])
        for each in (op.Case, op.StatelessCase)
        for index in (0, 1, -1, 5)
    ),
    *(
        each([np.int32(start), floats(2)], cond=BELOW_THREE, body=DOUBLE)
        for each in (op.While, op.StatelessWhile, op._While)
        for start in (0, 3)
    ),
    *(op.For(*np.int32(bounds), [ints(2)], body=ADD_INDEX) for bounds in ([1, 8, 3], [5, 0, -2], [0, 5, -1])),
    op.PartitionedCall([floats(2)], f=NEGATE, Tout=["float32"]),
    op.StatefulPartitionedCall([ints(), floats(2)], f=DOUBLE, Tout=["int32", "float32"]),
]
