from tests.ops.declare import floats, function, op


def batched(rows, captured, body, **attrs):
    f = function(body, *["float32"] * len(rows + captured))
    limits = {"num_batch_threads": 1, "max_batch_size": 4, "batch_timeout_micros": 1}
    return op.BatchFunction(rows, captured, f=f, Tout=["float32"], **limits, **attrs)


CASES = [
    batched([floats(3, 2)], [floats(2, 4)], op.MatMul),
    batched([floats(3, 2), floats(3, 1)], [], op.Mul, allowed_batch_sizes=[2, 4]),
    batched([floats(3), floats(1)], [], op.Mul),
    batched([floats()], [], op.Neg),
    batched([floats(3, 2)], [], lambda x: op.Sum(x, 0)),
]
