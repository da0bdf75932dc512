import numpy as np

from tests.ops.declare import case, floats, op

FLOATS = {"element_dtype": "float32"}
ROWS = op.TensorListFromTensor(floats(3, 2), [-1])
BLANK = op.TensorListReserve(-1, 3, **FLOATS)
WRITTEN = op.TensorListSetItem(BLANK, np.int32(1), floats(2))
GROWN = op.TensorListSetItem(ROWS, np.int32(4), floats(2), resize_if_index_out_of_bounds=True)

CASES = [
    *(
        case(op.TensorListLength(items), op.TensorListStack(items, -1, **FLOATS))
        for items in (ROWS, BLANK, WRITTEN, GROWN)
    ),
    *(
        op.TensorListGetItem(items, np.int32(at), -1, **FLOATS)
        for items in (ROWS, WRITTEN)
        for at in (0, 1, 3)
    ),
    op.TensorListGetItem(BLANK, np.int32(0), [2], **FLOATS),
    op.TensorListGetItem(ROWS, np.int32(0), -1, element_dtype="int32"),
    op.TensorListSetItem(ROWS, np.int32(3), floats(2)),
    op.TensorListSetItem(ROWS, np.int32(0), floats(2, 2)),
    op.TensorListStack(ROWS, -1, num_elements=2, **FLOATS),
    op.TensorListReserve(-1, -1, **FLOATS),
    op.TensorListFromTensor(floats(3, 2), [3]),
]
