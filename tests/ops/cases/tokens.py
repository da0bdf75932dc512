from tests.ops.cases.strings import random_texts
from tests.ops.declare import const, op, strings

LINES = strings([" a  b,c ", "", ",", "one", b"\0,, \t"])
WORDS = strings(["a", "b", "c", "d"])


def ngrams(splits, widths, pad_width=0, keep=False, data=WORDS):
    pads = {"separator": "|", "left_pad": "<", "right_pad": ">", "pad_width": pad_width}
    return op.StringNGrams(data, splits, ngram_widths=widths, preserve_short_sequences=keep, **pads)


CASES = [
    *(op.StringSplit(LINES, marks, skip_empty=skip) for marks in ("", " ", ", ") for skip in (False, True)),
    *(op.StringSplitV2(LINES, mark, maxsplit=most) for mark in ("", ",", ", ") for most in (-1, 0, 1)),
    *(split(x, " ") for split in (op.StringSplit, op.StringSplitV2) for x in (strings([]), strings("a"))),
    op.StringSplitV2(LINES, [","]),
    *(ngrams([0, 3, 3, 4], [2, 1, 3], pad_width) for pad_width in (-1, 0, 1)),
    *(ngrams(const([0, 3, 3, 4], "int64"), [5], pad_width, keep=True) for pad_width in (0, 1)),
    ngrams([0, 4], [], -1, keep=True),
    ngrams([0, 0], [2], 1, data=strings([])),
    ngrams([0, 4], [0]),
    *(ngrams(splits, [2]) for splits in ([1, 4], [0, 3], [0, 5, 4])),
]


def generate(rng):
    mark = rng.choice(["", " ", ",a", "é"])
    yield op.StringSplit(random_texts(rng), mark, skip_empty=rng.random() < 0.5)
    yield op.StringSplitV2(random_texts(rng), mark, maxsplit=rng.randint(-2, 3))
    splits = [0, *sorted(rng.choices(range(5), k=2)), 4]
    yield ngrams(splits, rng.sample(range(1, 8), 2), rng.randint(-1, 3), rng.random() < 0.5)
