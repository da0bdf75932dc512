from tests.ops.declare import case, floats, function, op


def batched(rows, captured, body, types=None, **attrs):
    f = function(body, *(types or ["float32"] * len(rows + captured)))
    limits = {"num_batch_threads": 1, "max_batch_size": 4, "batch_timeout_micros": 1}
    return op.BatchFunction(rows, captured, f=f, Tout=["float32"], **limits, **attrs)


WEIGHT = op.VarHandleOp(dtype="float32", shape=[], shared_name="weight")
SCALED = batched(
    [[1.0, 2.0]],
    [WEIGHT],
    lambda x, w: op.Mul(x, op.ReadVariableOp(w, dtype="float32")),
    ["float32", "resource"],
)

CASES = [
    case(op.AssignVariableOp(WEIGHT, 2.0), SCALED, op.AssignVariableOp(WEIGHT, 3.0), SCALED),
    batched([floats(3, 2)], [floats(2, 4)], op.MatMul),
    batched([floats(3, 2), floats(3, 1)], [], op.Mul, allowed_batch_sizes=[2, 4]),
    batched([floats(3), floats(1)], [], op.Mul),
    batched([floats()], [], op.Neg),
    batched([floats(3, 2)], [], lambda x: op.Sum(x, 0)),
]
