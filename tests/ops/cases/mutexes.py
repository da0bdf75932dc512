from tests.ops.declare import case, op

LOCK = op.MutexLock(op.MutexV2(shared_name="m"))

CASES = [
    case(op.ConsumeMutexLock(LOCK), LOCK, op.ConsumeMutexLock(LOCK)),
    op.ConsumeMutexLock(op.TensorListReserve(-1, 1, element_dtype="float32")),
]
