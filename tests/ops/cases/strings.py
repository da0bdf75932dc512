from tests.ops.declare import ints, op, strings

TEXTS = strings([[" Ab\tc\n", "Éß ΟΔΟΣ"], [b"", b"\x80A\xe2\x82\0b"]])
CUBE = strings([[["a", "b"], ["c", ""]], [["e", "f"], ["g", "h"]]])

CASES = [
    op.StringJoin([strings(["a", "b"]), strings(b"\0"), strings(["", "é"])], separator=", "),
    op.StringJoin([strings("a"), strings(b"b\0")]),
    op.StringJoin([strings([["a"], ["b"]])], separator="-"),
    op.StringJoin([strings([]), strings("a")]),
    op.StringJoin([strings(["a", "b"]), strings(["c"])]),
    op.StringJoin([]),
    *(op.ReduceJoin(CUBE, axes, separator="-") for axes in (0, [], [-1], [0, 2], [2, 0], [3], [1, -2])),
    op.ReduceJoin(CUBE, [2, 0], keep_dims=True),
    op.ReduceJoin(strings([[], []]), 1),
    op.ReduceJoin(strings([b"a", b"\0"]), 0),
    *(
        op.UnsortedSegmentJoin(CUBE, ids, 3, separator="-")
        for ids in ([2, 2], [[0, 2], [0, 0]], [0, 3], [-1, 0], [0])
    ),
    *(
        change(TEXTS, encoding=name)
        for change in (op.StringLower, op.StringUpper)
        for name in ("", "utf-8", "x")
    ),
    op.StringStrip(TEXTS),
    op.StringStrip(strings(b"\v\f\x1c\xa0\0 ")),
    *(op.StringLength(TEXTS, unit=unit) for unit in ("BYTE", "UTF8_CHAR")),
    *(
        op.Substr(strings(["héllo", "€uro"]), position, length, unit=unit)
        for unit in ("BYTE", "UTF8_CHAR")
        for position, length in (
            (1, 2),
            (-3, 9),
            (4, 1),
            (7, 1),
            (1, -1),
            (-2, -1),
            ([[0], [1]], [[1], [2]]),
            ([0], 1),
        )
    ),
    op.Substr(CUBE, [0, 0], [1, 1]),
]


def random_text(rng, pieces=("a", "B", " ", ",", "é", "€", "😀", "\n", b"\xff", b"\x82", b"\0"), longest=7):
    return b"".join(strings(rng.choices(pieces, k=rng.randint(0, longest))).tolist())


def random_texts(rng, count=4, **options):
    return strings([random_text(rng, **options) for _ in range(count)])


def generate(rng):
    for unit in ("BYTE", "UTF8_CHAR"):
        yield op.StringLength(random_texts(rng), unit=unit)
        for _ in range(5):
            yield op.Substr(
                random_texts(rng, 1, pieces="aé€😀"), rng.randint(-4, 4), rng.randint(-2, 4), unit=unit
            )
    yield op.StringUpper(random_texts(rng), encoding="utf-8")
    yield op.ReduceJoin(CUBE, rng.sample(range(-3, 3), rng.randint(0, 3)), keep_dims=rng.random() < 0.5)
    yield op.UnsortedSegmentJoin(CUBE, ints(*[2] * rng.randint(1, 3), low=0, high=3), rng.randint(3, 5))
