from tests.ops.declare import ints, op

PAIR = {"T1": "quint8", "T2": "quint8"}
WINDOW = {"T": "quint8", "ksize": [1, 2, 2, 1], "strides": [1, 2, 2, 1], "padding": "SAME"}


def levels(*shape):
    return ints(*shape, low=0, high=255, dtype="uint8")


def layers(first, second):
    wide = ints(3, 4, low=-90_000, high=90_000), -1e5 * first[1], 1e5 * first[1]
    yield op.QuantizedMatMul(levels(2, 3), levels(4, 3), *first, *second, transpose_b=True, **PAIR)
    yield op.QuantizedMul(levels(2, 3), levels(3), *first, *second, **PAIR)
    for shapes in ([(2, 3), (3,)], [(4,), (4,)], [(), (4,)], [(2, 2), (1,)]):
        yield op.QuantizedAdd(*(levels(*shape) for shape in shapes), *first, *second, **PAIR)
    yield op.QuantizedBiasAdd(levels(2, 3), levels(3), *first, *second, out_type="qint32", **PAIR)
    conv = {"Tinput": "quint8", "Tfilter": "quint8", "strides": [1, 2, 2, 1], "padding": "SAME"}
    yield op.QuantizedConv2D(levels(1, 4, 5, 2), levels(3, 3, 2, 2), *first, *second, **conv)
    yield from (each(levels(12), *second, Tinput="quint8") for each in (op.QuantizedRelu, op.QuantizedRelu6))
    for each in (op.QuantizedAvgPool, op.QuantizedMaxPool):
        yield each(levels(1, 3, 4, 2), *first, **WINDOW)
    yield op.QuantizedReshape(levels(2, 3), [-1], *first, T="quint8")
    yield op.QuantizedConcat(
        1, [levels(2, 3), levels(2, 4)], *map(list, zip(first, second, strict=True)), T="quint8"
    )
    yield op.RequantizationRange(*wide, Tinput="qint32")
    yield op.Requantize(*wide, *second, Tinput="qint32", out_type="quint8")
    yield op.QuantizeDownAndShrinkRange(*wide, Tinput="qint32", out_type="quint8")


CASES = [
    *layers((-1.3, 2.0), (-4.0, 9.1)),
    op.QuantizedMul(levels(2), levels(2), 1.0, -1.0, 0.0, 1.0, **PAIR),
    op.QuantizeDownAndShrinkRange(
        ints(99, low=-90_000, high=90_000), -2e5, 2e5 / 3, Tinput="qint32", out_type="quint8"
    ),
    op.Requantize(ints(1), -1.0, 1.0, 0.5, 1.0, Tinput="qint32", out_type="quint8"),
]


def generate(rng):
    yield from layers(*((-rng.choice([0.0, rng.uniform(0, 9)]), rng.uniform(0.1, 9)) for _ in range(2)))
