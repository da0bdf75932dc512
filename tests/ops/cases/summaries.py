import numpy as np

from tests.ops.declare import SPECIAL, floats, ints, op, strings

TAG = strings("loss")
SCALARS = op.ScalarSummary(strings(["a", "b"]), floats(2))
SPOILT = np.where(np.eye(3)[None, :, :, None], np.nan, np.arange(27).reshape(1, 3, 3, 3)).astype("float32")


def pixels_of(images):
    """Encoders may write an image in different bytes. In a short summary, they start at the 25th."""
    return op.DecodePng(op.Substr(op.ImageSummary(TAG, images, max_images=1), 24, -1))


CASES = [
    SCALARS,
    *(op.ScalarSummary(TAG, x) for x in (ints(), np.float32(0), floats(1))),
    *(op.HistogramSummary(TAG, x) for x in (floats(9, 9), np.float32([0.1, 0, -1e30]), ints(0), SPECIAL)),
    op.HistogramSummary(strings(["a"]), floats(2)),
    *(op.TensorSummary(x) for x in (floats(2, 3), strings(["a", ""]))),
    *(op.TensorSummaryV2(TAG, ints(2), strings(metadata)) for metadata in (b"", b"\x12\x01a")),
    *map(pixels_of, (ints(4, 2, 3, 3, low=0, high=255, dtype="uint8"), floats(2, 2, 3, 1), SPOILT)),
    op.Substr(op.ImageSummary(TAG, floats(2, 2, 3, 4)), 2, 15),
    op.ImageSummary(TAG, floats(1, 2, 2, 2)),
    op.AudioSummaryV2(TAG, floats(2, 5, low=-1, high=1), 8000.0),
    *(op.AudioSummaryV2(TAG, floats(2, 3, 2), rate, max_outputs=1) for rate in (10.5, 0.0)),
    op.MergeSummary([SCALARS, op.HistogramSummary(TAG, floats(3)), op.TensorSummary(ints(1))]),
    op.MergeSummary([SCALARS, SCALARS]),
    op.MergeSummary([strings("\x0anot one")]),
]
