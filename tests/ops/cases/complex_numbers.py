from tests.ops.declare import SPECIAL, floats, op

CASES = [
    op.Complex(floats(2, 1), floats(3)),
    op.Imag(op.Complex(SPECIAL, SPECIAL[::-1])),
    *(each(floats(4, dtype="complex64")) for each in (op.Angle, op.ComplexAbs, op.Conj, op.Imag, op.Real)),
    op.ComplexAbs(floats(dtype="complex128"), Tout="float64"),
]
