from tests.ops.declare import SPECIAL, floats, ints, op

CASES = [
    *(each(x) for each in (op.Relu, op.Relu6, op.LeakyRelu, op.Sigmoid) for x in (floats(2, 3), SPECIAL)),
    *(each(x) for each in (op.Softmax, op.LogSoftmax) for x in (floats(2, 2, 3), floats(0, 3), floats())),
    op.Relu(ints(5)),
    op.LeakyRelu(floats(5), alpha=1.5),
    op.Sigmoid(floats(5, dtype="float16")),
    op.Softmax(floats(2, 3, low=990, high=1000)),
    *(each(x) for each in (op.Elu, op.Selu, op.Softplus, op.Softsign) for x in (floats(2, 3), SPECIAL)),
]
