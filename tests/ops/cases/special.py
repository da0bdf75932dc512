import numpy as np

from tests.ops.declare import SPECIAL, floats, ints, op

UNARY = [
    getattr(op, f"Bessel{name}")
    for name in ["I0", "I0e", "I1", "I1e", "J0", "J1", "K0", "K0e", "K1", "K1e", "Y0", "Y1"]
]
UNARY += [op.Dawsn, op.Digamma, op.Erfc, op.Erfinv, op.Expint, op.FresnelCos, op.FresnelSin, op.Lgamma]
UNARY += [op.Ndtri, op.Spence]
BINARY = [op.Igamma, op.Igammac, op.IgammaGradA, op.RandomGammaGrad, op.Polygamma, op.Zeta]
EDGES = SPECIAL[[0, 2, 3, 4, 5, 10]]

CASES = [
    *(each(x) for each in UNARY for x in (floats(6, low=0.125, high=3), SPECIAL.astype("float64"))),
    *(each(floats(2, 1, low=0.5), floats(3, low=0.5)) for each in BINARY),
    *(each(EDGES[:, None] * 2, EDGES) for each in BINARY),
    *(
        each(np.float64([[1e-3], [1], [7], [300]]), np.float64([1e-4, 1.01, 8, 290, 340]))
        for each in BINARY[2:4]
    ),
    op.Polygamma(ints(6, low=0, high=4, dtype="float32"), floats(6, low=0.5)),
    op.Betainc(floats(4, low=0.5), floats(low=0.5), floats(4, low=0, high=1)),
    op.Betainc(EDGES, 2.0, 0.5),
    op.Betainc(2.0, 3.0, EDGES),
    op.Betainc(floats(2), floats(1), floats(2)),
]
