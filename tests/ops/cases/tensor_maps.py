import numpy as np

from tests.ops.declare import floats, op, strings

FLOATS = {"value_dtype": "float32"}
EMPTY = op.EmptyTensorMap()
ONE = op.TensorMapInsert(EMPTY, np.int32(1), floats(2))
REPLACED = op.TensorMapInsert(ONE, np.int32(1), floats(2))
TWO = op.TensorMapInsert(ONE, strings("a"), floats(3))
MAPS = (
    EMPTY,
    REPLACED,
    TWO,
    op.TensorMapErase(TWO, 1, **FLOATS),
    op.AddN([TWO, REPLACED]),
    op.ZerosLike(ONE),
)

CASES = [
    *((op.TensorMapSize(each), op.TensorMapHasKey(each, 1)) for each in MAPS),
    *(op.TensorMapLookup(each, 1, **FLOATS) for each in MAPS),
    op.TensorMapHasKey(ONE, np.int64(1)),
    op.TensorMapErase(EMPTY, 1, **FLOATS),
    *(op.TensorMapStackKeys(each, key_dtype="int32") for each in (EMPTY, ONE, TWO)),
]
