from tests.ops.declare import SPECIAL, floats, op

GRADIENTS = [op.InvGrad, op.ReciprocalGrad, op.RsqrtGrad, op.SqrtGrad]

CASES = [
    *(each(floats(2, 3), floats(2, 3)) for each in GRADIENTS),
    *(each(floats(3, dtype="complex64"), floats(3, dtype="complex64")) for each in GRADIENTS),
    *(each(SPECIAL, [0.0] * len(SPECIAL)) for each in GRADIENTS),
    op.SqrtGrad(floats(2), floats(1)),
]
