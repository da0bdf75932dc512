from tests.ops.declare import floats, op

WINDOW = {"strides": [1, 2, 1, 1], "rates": [1, 1, 2, 1]}
OPERANDS = [floats(2, 4, 3, 2), floats(2, 2, 2)]

CASES = [
    op.ExtractImagePatches(floats(1, 4, 3, 2), ksizes=[1, 2, 2, 1], padding="SAME", **WINDOW),
    op.ExtractVolumePatches(floats(1, 3, 2, 2, 1), ksizes=[1, 2, 1, 2, 1], strides=[1] * 5, padding="VALID"),
    *(op.Dilation2D(*OPERANDS, padding=padding, **WINDOW) for padding in ("SAME", "VALID")),
    op.Dilation2D(floats(1, 4, 3, 2), floats(2, 2, 1), padding="SAME", **WINDOW),
    op.Dilation2DBackpropInput(*OPERANDS, floats(2, 2, 3, 2), padding="SAME", **WINDOW),
    op.Dilation2DBackpropFilter(*OPERANDS, floats(2, 2, 3, 2), padding="SAME", **WINDOW),
]
