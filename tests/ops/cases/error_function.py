import numpy as np

from tests.ops.declare import SPECIAL, op

# Long enough to take the way of large arrays, through more than one block. A sample of the result is kept.
LONG = np.concatenate([SPECIAL, np.arange(-20_000, 20_000, dtype=np.float32) / 2048])
SAMPLE = [*range(len(SPECIAL)), *range(len(SPECIAL), len(LONG), 997)]

CASES = [op.Gather(function(LONG), SAMPLE) for function in (op.Erf, op.Erfc)]
