from tests.ops.declare import ints, op

CASES = [
    op.DataFormatDimMap(ints(6, low=-4, high=3)),
    op.DataFormatDimMap(ints(6, low=-5, high=4), src_format="NDHWC", dst_format="CWNHD"),
    op.DataFormatDimMap([0], dst_format="NHWW"),
    *(op.DataFormatVecPermute(x, dst_format="WCNH") for x in (ints(4), ints(4, 2), ints(2), ints(3))),
]
