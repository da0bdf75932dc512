import numpy as np

from tests.ops.declare import SPECIAL, bools, floats, ints, op, strings

SHOWN = [
    ints(),
    ints(9),
    ints(0),
    ints(2, 0),
    ints(5, 2, 5),
    bools(3),
    SPECIAL,
    np.float32([0.1, 1 / 3, 1e20, 1e-7, 16777216]),
    np.float64([0.1, 1 / 3, 1e20]),
    np.float16([0.1, 2]),
    np.complex64([1 / 3 + 2j]),
    np.uint8([65]),
    strings("a\n'é"),
    strings([b'"a"\t\0\\', b"\xff", "é"]),
]

CASES = [
    op.Print(floats(2), [ints(2)], first_n=0),
    op.PrintV2(strings(""), end=""),
    op.PrintV2(strings(["a"])),
    op.PrintV2(strings("a"), output_stream="nowhere"),
    *(op.StringFormat([x], summarize=6) for x in SHOWN),
    *(op.StringFormat([ints(5, 3)], summarize=limit) for limit in (-1, 0, 1, 2)),
    op.StringFormat([ints(), floats(2)], template="a {} b {}", placeholder="{}"),
    op.StringFormat([ints()], template="none"),
]
