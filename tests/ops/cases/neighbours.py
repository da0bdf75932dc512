from tests.ops.declare import floats, op

CASES = [
    *(op.NearestNeighbors(floats(4, 2), floats(3, 2), k) for k in (1, 2, 5)),
    op.NearestNeighbors(floats(4, 2), floats(3, 1), 1),
]
