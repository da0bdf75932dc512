from tests.ops.declare import floats, ints, op

CASES = [
    op.MatMul(floats(2, 3), floats(3, 4)),
    op.MatMul(floats(3, 2), floats(4, 3), transpose_a=True, transpose_b=True),
    op.MatMul(ints(2, 3), ints(3, 1)),
    op.MatMul(floats(2, 0), floats(0, 3)),
    op.MatMul(floats(2, 3), floats(2, 3)),
    op.MatMul(floats(3), floats(3, 2)),
    op.BatchMatMulV2(floats(2, 1, 2, 3), floats(3, 3, 1)),
    op.BatchMatMulV2(floats(2, 3, 2, dtype="complex64"), floats(3, 1, dtype="complex64"), adj_x=True),
    op.BatchMatMulV2(floats(2, 1, 1), floats(3, 1, 1)),
    op.BatchMatMulV3(ints(2, 3, dtype="int8"), ints(2, 3, dtype="int8"), adj_y=True, Tout="int32"),
    op.BatchMatMul(floats(2, 2, 3), floats(2, 1, 3), adj_y=True),
    op.BatchMatMul(floats(2, 2, 3), floats(1, 3, 1)),
]
