import numpy as np

from tests.ops.declare import SPECIAL, bools, case, floats, ints, op, strings

INTEGERS = [
    "0",
    "-0",
    "+7",
    " 12\n",
    "007",
    "-1",
    "2147483648",
    "18446744073709551615",
    "1_0",
    "1.0",
    "0x1",
    "",
]
REALS = [
    "1.",
    "-.5e1",
    " +3 ",
    "1e40",
    "1e-50",
    "-inf",
    "Infinity",
    "NaN",
    "0x1F",
    "-0x1.8p1",
    "nan(1)",
    "1e",
    ".",
]
REALS += ["1_0", "1f", "+-1", "", "1" * 40]

CASES = [
    *(op.AsString(x) for x in (floats(2, 2), SPECIAL, ints(3), bools(3), floats(2, dtype="complex64"))),
    *(
        op.AsString(SPECIAL, width=7, precision=1, fill=fill)
        for fill in ("", " ", "+", "-", "0", "#", "x", "00")
    ),
    *(op.AsString(ints(4), width=3, fill=fill) for fill in ("", " ", "+", "-", "0", "#")),
    op.AsString(ints(2, low=0, dtype="uint32"), fill="+"),
    op.AsString(np.float32([np.nan, -np.nan])),
    op.AsString(np.float32([1234567, 1e-5, 0.25]), shortest=True),
    op.AsString(floats(2, dtype="float16"), scientific=True, precision=2),
    op.AsString(floats(2), scientific=True, shortest=True),
    op.AsString(ints(2), precision=2),
    op.AsString(ints(2), scientific=True),
    op.AsString(bools(2), width=7),
    *(
        op.AsString(strings([b"a", b"b\0c"]), **attrs)
        for attrs in ({}, {"width": 4}, {"width": 4, "fill": "0"})
    ),
    *(op.StringToNumber(strings(text), out_type=name) for text in INTEGERS for name in ("int32", "uint64")),
    *(op.StringToNumber(strings(text)) for text in REALS),
    op.StringToNumber(strings([["0.1"], ["1e300"]]), out_type="float64"),
    case(op.StringToNumber(strings(["16777217", "16777217.0000000001", "16777218.9999999999"])), tolerance=0),
]
