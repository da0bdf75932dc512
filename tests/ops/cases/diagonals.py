from tests.ops.declare import floats, op

ALIGNMENTS = ["LEFT_LEFT", "LEFT_RIGHT", "RIGHT_LEFT", "RIGHT_RIGHT"]

CASES = [
    *(each(floats(2, 3, 3)) for each in (op.BatchMatrixDiag, op.BatchMatrixDiagPart)),
    op.BatchMatrixSetDiag(floats(2, 3, 3), floats(2, 3)),
    op.BatchMatrixBandPart(floats(2, 3, 3), 1, 0),
    op.Diag(floats(2, 3)),
    *(op.DiagPart(floats(*shape)) for shape in ([2, 3, 2, 3], [2, 3])),
    op.MatrixDiag(floats(2, 3)),
    op.MatrixDiagPart(floats(2, 3, 4)),
    op.MatrixSetDiag(floats(2, 3, 4), floats(2, 3)),
    op.MatrixDiagV2(floats(2), 1, -1, -1, 9.0),
    *(op.MatrixDiagV2(floats(2), -1, rows, 4, 9.0) for rows in (-1, 2, 3, 4)),
    *(op.MatrixDiagPartV2(floats(3, 4), k, 9.0) for k in ([-1, 2], 4, [1, 0])),
    op.MatrixSetDiagV2(floats(3, 4), floats(2, 3), [0, 1]),
    op.MatrixSetDiagV2(floats(3, 4), floats(1), 0),
    *(op.MatrixDiagV3(floats(2, 4, 3), [-1, 2], -1, -1, 9.0, align=align) for align in ALIGNMENTS),
    op.MatrixDiagPartV3(floats(3, 4), [-2, 3], 9.0),
    op.MatrixSetDiagV3(floats(3, 4), floats(4, 3), [-1, 2], align="LEFT_RIGHT"),
    *(op.MatrixBandPart(floats(2, 3, 4), *counts) for counts in ((0, -1), (-1, 0), (1, 2), (4, 0))),
    op.MatrixDiagV3(floats(3, 1), [-1, 1], -1, -1, 9.0),
]


def generate(rng):
    low, rows, columns = rng.randint(-3, 2), rng.randint(-1, 4), rng.randint(-1, 4)
    k, align = [low, low + rng.randint(0, 2)], rng.choice(ALIGNMENTS)
    part = op.MatrixDiagPartV3(floats(2, abs(rows), abs(columns)), k, 9.0, align=align)
    yield part
    yield op.MatrixSetDiagV3(floats(2, abs(rows), abs(columns)), part, k, align=align)
    yield op.MatrixDiagV3(floats(k[1] - low + 1, rng.randint(0, 3)), k, rows, columns, 9.0, align=align)
