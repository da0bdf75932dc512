from tests.ops.declare import SPECIAL, floats, op

OTHERS = [op.Relu6Grad, op.LeakyReluGrad, op.EluGrad, op.SeluGrad, op.SoftplusGrad, op.SoftsignGrad]
WITH_POLES = [op.InvGrad, op.ReciprocalGrad, op.RsqrtGrad, op.SqrtGrad]

CASES = [
    *(each(floats(2, 3), floats(2, 3)) for each in (op.ReluGrad, op.SigmoidGrad, op.TanhGrad)),
    *(each(floats(2, 3), floats(2)) for each in (op.ReluGrad, op.SigmoidGrad, op.TanhGrad)),
    op.ReluGrad(SPECIAL, SPECIAL[::-1]),
    op.SigmoidGrad(floats(3, dtype="complex64"), floats(3, dtype="complex64")),
    op.TanhGrad(floats(3, dtype="complex64"), floats(3, dtype="complex64")),
    op.BiasAddGrad(floats(2, 3, 4)),
    op.BiasAddGrad(floats(2, 3, 4, 2), data_format="NCHW"),
    op.BiasAddGrad(floats(0, 3)),
    op.BiasAddGrad(floats(3)),
    *(each(floats(2, 4), x) for each in OTHERS for x in (floats(2, 4, low=-8, high=8), floats(4))),
    *(each(floats(2, 3), floats(2, 3)) for each in WITH_POLES),
    *(each(floats(3, dtype="complex64"), floats(3, dtype="complex64")) for each in WITH_POLES),
    *(each(SPECIAL, [0.0] * len(SPECIAL)) for each in WITH_POLES),
    op.SqrtGrad(floats(2), floats(1)),
]
