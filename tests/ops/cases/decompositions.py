import numpy as np

from tests.ops.declare import case, floats, op

SQUARES, WIDE = floats(2, 3, 3, dtype="float64"), floats(2, 2, 3, dtype="float64")
COMPLEX = floats(3, 3, dtype="complex128")
POSITIVE = np.array([[[4, 9, 9], [1, 3, 9], [0.5, -1, 2]], [[1, 0, 0], [2, 1, 0], [0, 0, 1]]])
SINGULAR = np.float32([[1, 2], [2, 4]])


def up_to_sign(node, *vectors):
    return case((node[0], *(op.Abs(node[port]) for port in vectors)))


SPOILT = np.float32([[[np.nan, 1], [1, 1]], [[1, 2], [2, 1]]])

CASES = [
    *(each(SPOILT) for each in (op.MatrixDeterminant, op.LogMatrixDeterminant, op.SelfAdjointEigV2)),
    op.Eig(SPOILT, Tout="complex64"),
    *(op.Lu(x) for x in (floats(3, 6, 6, dtype="complex128"), np.complex64([[0, 1j], [0, 2]]))),
    op.BatchMatrixDeterminant(floats(2, 3, 3)),
    op.BatchCholesky(np.float32([[[4, 1], [1, 3]]])),
    op.BatchSvd(floats(2, 3, 2), compute_uv=False)[0],
    op.BatchSelfAdjointEigV2(floats(2, 3, 3), compute_v=False)[0],
    *(each(x) for each in (op.MatrixDeterminant, op.LogMatrixDeterminant, op.Lu) for x in (SQUARES, COMPLEX)),
    *(each(x) for each in (op.MatrixDeterminant, op.LogMatrixDeterminant, op.Lu) for x in (SINGULAR, WIDE)),
    op.MatrixDeterminant(floats(2, 0, 0)),
    op.MatrixBandPart(op.Cholesky(POSITIVE), -1, 0),  # Where it fails, TensorFlow leaves the rest unset.
    op.Cholesky(POSITIVE[0]),
    *(op.Qr(x, full_matrices=full) for x in (WIDE, floats(3, 2), COMPLEX) for full in (False, True)),
    up_to_sign(op.Svd(WIDE), 1, 2),
    up_to_sign(op.Svd(COMPLEX, compute_uv=False)),
    up_to_sign(op.SelfAdjointEigV2(SQUARES), 1),
    up_to_sign(op.SelfAdjointEigV2(COMPLEX, compute_v=False)),
    up_to_sign(op.Eig(COMPLEX, Tout="complex128")),
    op.Eig(SQUARES, Tout="complex64"),
    op.MatrixSquareRoot(POSITIVE[0] @ POSITIVE[0].T),
    *(each(COMPLEX) for each in (op.MatrixSquareRoot, op.MatrixLogarithm, op.MatrixExponential)),
]
