from tests.ops.declare import floats, op


def product(*fused_ops, args=None, **attrs):
    args = args or [floats(4)]
    return op._FusedMatMul(floats(3, 3), floats(3, 4), args, fused_ops=fused_ops, **attrs)


def convolution(*fused_ops, args=None):
    args = args or [floats(3)]
    attrs = {"strides": [1, 2, 1, 1], "padding": "SAME", "num_args": len(args), "fused_ops": fused_ops}
    return op._FusedConv2D(floats(1, 3, 3, 2), floats(2, 2, 2, 3), args, [], **attrs)


ACTIVATIONS = [[], ["Relu"], ["Relu6"], ["Elu"], ["LeakyRelu"]]
STATISTICS = [floats(3), floats(3), floats(3), floats(3, low=1)]
MARGINS = [[0, 0], [1, 2], [0, 1], [0, 0]]
MIRRORED = {"mode": "REFLECT", "strides": [1, 2, 1, 1], "padding": "VALID"}

CASES = [
    *(product("BiasAdd", *activation) for activation in [*ACTIVATIONS, ["Tanh"], ["Sigmoid"]]),
    product("BiasAdd", "LeakyRelu", leakyrelu_alpha=0.5, transpose_a=True),
    product("BiasAdd", args=[floats(4), floats(4)]),
    product("Relu"),
    product(),
    *(convolution("BiasAdd", *activation) for activation in ACTIVATIONS),
    *(convolution("FusedBatchNorm", *activation, args=STATISTICS) for activation in ACTIVATIONS),
    convolution("FusedBatchNorm"),
    op.FusedPadConv2D(floats(1, 3, 3, 2), MARGINS, floats(2, 2, 2, 1), **MIRRORED),
    op.FusedResizeAndPadConv2D(floats(1, 3, 3, 2), [4, 2], MARGINS, floats(2, 2, 2, 1), **MIRRORED),
]
