import numpy as np

from tests.ops.cases.strings import random_texts
from tests.ops.declare import op, strings

TEXT = strings(["?"])
MIXED = [np.int32([7]), np.float32([]), TEXT, np.int64(9), np.float64([0.5])]

CASES = [
    op.DecodeCSV(strings([["1, 2.5 ,a,,"], [',"3","b,""c""",4,1e3']]), MIXED),
    *(
        op.DecodeCSV(strings([line]), MIXED)
        for line in ("1,,a,2,3", "x,1,a,2,3", "1,2", "2147483648,1,a,2,3")
    ),
    *(
        op.DecodeCSV(strings(line), [TEXT, TEXT])
        for line in ('a"b,c', '"a"b,c', '"a,b', "a,b\n", '\na,"b\n"', "")
    ),
    op.DecodeCSV(strings(['"a;NA']), [TEXT, TEXT], field_delim=";", use_quote_delim=False, na_value="NA"),
    *(
        op.DecodeCSV(strings(['a,b,c,"']), [TEXT, TEXT], select_cols=columns)
        for columns in ([0, 2], [2, 0], [1], [0, 9])
    ),
    op.DecodeCSV(strings([]), MIXED),
    op.DecodeCSV(strings(["a"]), [strings(["a", "b"])]),
    op.DecodeCSV(strings(["a"]), [TEXT], field_delim=", "),
]


def generate(rng):
    for _ in range(20):
        line = random_texts(rng, 1, pieces=("a", ",", ",", '"', '"b"', "\n"), longest=5)
        columns = rng.choice([[], [0, 1], [1, 2]])
        yield op.DecodeCSV(line, [TEXT, TEXT], use_quote_delim=rng.random() < 0.8, select_cols=columns)
