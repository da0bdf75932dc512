import math

from tests.ops.declare import floats, ints, op

CASES = [
    op.DepthToSpace(ints(1, 2, 3, 8), block_size=2),
    op.DepthToSpace(ints(1, 2, 3, 6), block_size=2),
    op.DepthToSpace(ints(2, 3, 4), block_size=2),
    op.SpaceToDepth(ints(1, 3, 6, 2), block_size=3),
    op.SpaceToDepth(ints(0, 2, 2, 1), block_size=2),
    op.SpaceToDepth(ints(1, 3, 4, 2), block_size=2),
    op.SpaceToBatchND(ints(2, 5, 2), [3], [[1, 0]]),
    op.SpaceToBatchND(ints(2, 3, 4), [2, 3], [[0, 1], [1, 1]]),
    op.SpaceToBatchND(ints(2, 5), [3], [[0, 0]]),
    op.SpaceToBatchND(ints(2, 4), [0], [[0, 0]]),
    op.SpaceToBatchND(ints(2, 4), [2], [[-1, 1]]),
    op.BatchToSpaceND(ints(6, 2, 2), [3], [[1, 2]]),
    op.BatchToSpaceND(ints(12, 2, 1), [2, 3], [[0, 1], [1, 0]]),
    op.BatchToSpaceND(ints(2, 2), [2], [[2, 2]]),
    op.BatchToSpaceND(ints(2, 2), [2], [[3, 2]]),
    op.BatchToSpaceND(ints(3, 2), [2], [[0, 0]]),
    op.SpaceToBatch(ints(1, 3, 2, 2), [[1, 0], [0, 2]], block_size=2),
    op.BatchToSpace(ints(4, 2, 1, 2), [[1, 0], [0, 0]], block_size=2),
    op.BatchToSpace(ints(4, 2, 1), [[0, 0], [0, 0]], block_size=2),
]


def generate(rng):
    block = [rng.randint(1, 3) for _ in range(rng.randint(1, 3))]
    space = [size * rng.randint(0, 2) for size in block]
    margins = [[before := rng.randint(0, size), size - before] for size in block]
    yield op.SpaceToBatchND(floats(2, *space, 2), block, margins)
    yield op.BatchToSpaceND(floats(2 * math.prod(block), *space), block, margins)
