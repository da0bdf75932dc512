from tests.ops.declare import op, strings

CASES = [
    op.StringJoin([strings(["a", "b"]), strings(b"\0"), strings(["", "é"])], separator=", "),
    op.StringJoin([strings("a"), strings(b"b\0")]),
    op.StringJoin([strings([["a"], ["b"]])], separator="-"),
    op.StringJoin([strings([]), strings("a")]),
    op.StringJoin([strings(["a", "b"]), strings(["c"])]),
    op.StringJoin([]),
]
