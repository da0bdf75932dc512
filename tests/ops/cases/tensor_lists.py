import numpy as np

from tests.ops.declare import case, floats, op, strings

FLOATS = {"element_dtype": "float32"}
ROWS = op.TensorListFromTensor(floats(3, 2), [-1])
BLANK = op.TensorListReserve(-1, 3, **FLOATS)
WRITTEN = op.TensorListSetItem(BLANK, np.int32(1), floats(2))
GROWN = op.TensorListSetItem(ROWS, np.int32(4), floats(2), resize_if_index_out_of_bounds=True)
EMPTY = op.EmptyTensorList([-1], 2, **FLOATS)
ONE = op.TensorListPushBack(EMPTY, floats(2))
RAGGED = op.TensorListPushBack(ONE, floats(3))
WORDS = op.TensorListFromTensor(strings([b"a\0", b"b"]), -1)
NESTED = op.TensorListPushBack(op.EmptyTensorList(-1, -1, element_dtype="variant"), ROWS)


def shown(items, **attrs):
    return op.TensorListStack(items, -1, **FLOATS | attrs)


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
    op.TensorListReserve([-2], 1, **FLOATS),
    *(op.TensorListElementShape(items, shape_type="int64") for items in (BLANK, ROWS)),
    *(shown(op.TensorListResize(ROWS, size)) for size in (2, 4, -1)),
    *map(shown, (EMPTY, ONE, RAGGED)),
    op.TensorListPushBack(RAGGED, floats(1)),
    op.TensorListPushBack(ONE, floats()),
    *(op.TensorListPopBack(items, -1, **FLOATS) for items in (EMPTY, RAGGED, WRITTEN, ROWS)),
    shown(op.TensorListPushBack(op.TensorListPopBack(ROWS, -1, **FLOATS), floats(2))),
    shown(op.TensorListResize(op.TensorListPopBack(ROWS, -1, **FLOATS), 4)),
    *(
        op.TensorListGather(items, np.int32(at), -1, **FLOATS)
        for items in (ROWS, WRITTEN)
        for at in ([2, 1, 1], [0], [], [3], [-1])
    ),
    shown(op.TensorListScatter(floats(2, 2), [3, 0], -1)),
    *(shown(op.TensorListScatterV2(floats(2, 2), [2, 0], [2], count)) for count in (-1, 4, 2, -2)),
    *(shown(op.TensorListScatterIntoExistingList(ROWS, floats(2, 2), at)) for at in ([3, 0], [0])),
    *(
        op.TensorListConcatV2(op.TensorListSplit(floats(3, 2), -1, lengths), -1, [], **FLOATS)
        for lengths in ([1, 0, 2], [1, 1], [4, -1])
    ),
    *(op.TensorListConcat(items, **FLOATS) for items in (RAGGED, WRITTEN, BLANK)),
    *(op.TensorListConcatV2(BLANK, [-1, 2], lengths, **FLOATS) for lengths in ([1, 0, 2], [1])),
    op.TensorListConcatV2(EMPTY, -1, [], **FLOATS),
    *(shown(op.TensorListConcatLists(ROWS, other, **FLOATS)) for other in (ONE, WRITTEN)),
    shown(op.GatherV2(op.TensorListPushBackBatch(op.Pack([ONE, ROWS]), floats(2, 2)), 1, 0)),
    shown(op.TensorListResize(WORDS, 3), element_dtype="string"),
    shown(op.TensorListGetItem(NESTED, 0, -1, element_dtype="variant")),
    shown(op.Unpack(op.TensorListStack(NESTED, [], element_dtype="variant"), num=1)),
]
