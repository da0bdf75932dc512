import numpy as np

from tests.ops.declare import floats, op

LOGITS, BOTH = floats(6, 2, 4), (False, True)
PLACES = np.int64([[0, 0], [0, 1], [0, 2], [1, 0], [1, 1]])

CASES = [
    op.CTCGreedyDecoder(np.float32([[[1, np.nan, 2, 0], [np.nan, 3, 1, 0]]]), [1, 1]),
    *(op.CTCGreedyDecoder(LOGITS, [6, 4], merge_repeated=merge) for merge in BOTH),
    op.CTCGreedyDecoder(LOGITS, [6, 0], blank_index=1),
    op.CTCGreedyDecoder(LOGITS, [7, 1]),
    *(
        op.CTCBeamSearchDecoder(LOGITS, [6, 4], beam_width=3, top_paths=2, merge_repeated=merge)
        for merge in BOTH
    ),
    op.CTCBeamSearchDecoder(LOGITS, [6, 4], beam_width=1, top_paths=2),
    *(op.CTCLoss(LOGITS, PLACES, [1, 1, 0, 2, 3], [6, 4], ctc_merge_repeated=merge) for merge in BOTH),
    op.CTCLoss(LOGITS, PLACES, [1, 1, 0, 2, 2], [6, 2]),
    op.CTCLoss(LOGITS, PLACES, [1, 1, 0, 2, 2], [6, 2], preprocess_collapse_repeated=True),
    *(
        op.CTCLoss(LOGITS, PLACES, [1, 1, 0, 2, 0], [2, 4], ignore_longer_outputs_than_inputs=ignore)
        for ignore in BOTH
    ),
    op.CTCLoss(LOGITS, PLACES, [1, 3, 0, 2, 0], [6, 4]),
]


def generate(rng):
    steps, classes = rng.randint(3, 20), rng.randint(3, 8)
    logits = np.float32([rng.gauss(0, 1) for _ in range(steps * 2 * classes)]).reshape(steps, 2, classes)
    yield op.CTCBeamSearchDecoder(logits, [steps, 3], beam_width=rng.randint(2, 12), top_paths=2)
