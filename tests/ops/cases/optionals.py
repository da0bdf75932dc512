from tests.ops.declare import floats, ints, op

FULL, NONE = op.OptionalFromValue([floats(2), ints()]), op.OptionalNone()


def value(optional, types=("float32", "int32"), shapes=(None, [])):
    return op.OptionalGetValue(optional, output_types=types, output_shapes=shapes)


CASES = [
    *map(op.OptionalHasValue, (FULL, NONE, op.AddN([NONE, NONE]), op.ZerosLike(NONE))),
    *map(value, (FULL, NONE, op.AddN([FULL, FULL]), op.AddN([FULL, NONE]), op.ZerosLike(FULL))),
    value(FULL, types=("float32", "int64")),
    value(FULL, shapes=([3], [])),
]
