from tests.ops.declare import floats, ints, op

CASES = [
    op.L2Loss(floats(2, 3)),
    op.SoftmaxCrossEntropyWithLogits(floats(2, 3), floats(2, 3, low=0, high=1)),
    op.SoftmaxCrossEntropyWithLogits(floats(2, 1), floats(1, 3, low=0, high=1)),
    op.SoftmaxCrossEntropyWithLogits(floats(3), floats(3)),
    op.SparseSoftmaxCrossEntropyWithLogits(floats(4, 3), ints(4, low=0, high=2)),
    op.SparseSoftmaxCrossEntropyWithLogits(floats(1, 3), [-1]),
    op.SparseSoftmaxCrossEntropyWithLogits(floats(2, 3), [1]),
]
