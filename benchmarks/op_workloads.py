"""What ops.py times: for each family, a function from a scale to nodes in the vocabulary of tests/ops.

Arrays are fed, and weights are constants. Every op that computes on data in the published models of the
conformance suites is here, but not those that only pass tensors on, work out shapes or read files. The
others, marked `rare`, stand for the rest of their family.
"""

import base64
from typing import NamedTuple

import numpy as np

from benchmarks import op_data as data
from benchmarks.op_data import boxes, ids, positive, real, sentences, sparse, splits, words
from tests.ops.declare import Call, Port, const, op, strings

SMALL, LARGE = 1, 64


class Workload(NamedTuple):
    timed: Call | Port
    note: str = ""
    before: tuple = ()  # run once, to set up state
    after: tuple = ()  # what shows the effect of a node that is run only for that
    is_used: bool = True

    @property
    def name(self):
        call = self.timed.call if isinstance(self.timed, Port) else self.timed
        return f"{call.op} {self.note}".strip()


def _workload(item):
    return item if isinstance(item, Workload) else Workload(item)


def rare(*items):
    return [_workload(item)._replace(is_used=False) for item in items]


def each(names, *inputs, **attrs):
    return [getattr(op, name)(*inputs, **attrs) for name in names.split()]


def workloads(family, scale):
    return list(map(_workload, FAMILIES[family](scale)))


def elementwise(n):
    shape = n * n // 4 + 1, 1024
    x, y, whole = real(*shape), positive(*shape), ids(*shape, below=1000)
    z = x + 1j * y
    yield from each("Abs Cos Erfc Exp Floor IsFinite IsNan Neg Round Sin Square Tanh ZerosLike", x)
    yield from each("Inv Log Reciprocal Rsqrt Sqrt", y)
    yield from each("Add AddV2 Div DivNoNan Maximum Minimum Mul RealDiv SquaredDifference Sub Complex", x, y)
    yield from each("Equal Greater GreaterEqual Less LessEqual NotEqual", x, y)
    yield from each("FloorDiv FloorMod", whole, np.int32(7))
    yield from each("LogicalAnd LogicalOr", x > 0, y > 1)
    yield from each("Select SelectV2", x > 0, x, y)
    yield from each("Angle ComplexAbs Real", z)
    yield from (op.LogicalNot(x > 0), op.Pow(y, x), Workload(op.Pow(x, 3.0), "cube"), op.AddN([x, y, x]))
    yield from (op.Cast(whole, DstT="float32"), op.ClipByValue(x, -1.0, 1.0))
    yield from rare(*each("Erf Log1p Expm1 Lgamma", y), op.BitwiseXor(whole, whole))


def reductions(n):
    x, rows = real(16 * n, 1024), real(256 * n, 64)
    segments = ids(len(rows), below=16 * n)
    yield from each("ArgMax Cumsum Max Mean Min Sum", x, 1)
    yield from (op.Prod(real(16 * n, 1024, low=0.9, high=1.1), 1), op.All(x > -3, 1), op.Any(x > 3, 1))
    yield from (Workload(op.Sum(x, 0), "columns"), Workload(op.Mean(real(n, 14, 14, 96), [1, 2]), "image"))
    yield from (op.L2Loss(x), op.UnsortedSegmentSum(rows, segments, 16 * n))
    bags = const(real(10_000, 64)), ids(len(rows), below=10_000), np.sort(segments)
    yield from each("SparseSegmentMean SparseSegmentSqrtN SparseSegmentSum", *bags)
    yield from each("Bincount DenseBincount", ids(4096 * n, below=1000), 1000, const([], "float32"))
    yield from rare(*each("SegmentMax SegmentSum", rows, np.sort(segments)))
    yield from rare(op.UnsortedSegmentMax(rows, segments, 16 * n))


def arrays(n):
    x, image, table = real(n, 128, 128), real(n, 16, 16, 64), real(10_000, 64)
    edges, places = [[0, 0], [1, 1], [1, 1], [0, 0]], ids(256 * n, 2, below=128)
    order = np.argsort(real(256 * n)).astype(np.int32)
    yield from (op.ConcatV2([x, x], 2), op.Pack([x, x], axis=1), op.Unpack(real(n, 4, 4096), num=4, axis=1))
    yield from (op.Split(2, x, num_split=4), op.SplitV(x, [32, 96], 2, num_split=2), op.Tile(x, [1, 2, 1]))
    yield from (op.Slice(x, [0, 8, 8], [-1, 96, 96]), op.StridedSlice(x, [0, 8, 0], [n, 96, 128], [1, 1, 2]))
    yield op.StridedSliceGrad([n, 130, 128], [0, 1], [n, 129], [1, 1], x)
    yield from (op.Transpose(x, [0, 2, 1]), Workload(op.Transpose(image, [0, 3, 1, 2]), "image"))
    yield from (op.Pad(image, edges), op.PadV2(image, edges, 1.0), op.MirrorPad(image, edges, mode="REFLECT"))
    yield from (op.ReverseV2(x, [1]), op.ReverseSequence(x, ids(n, below=128), seq_dim=1))
    yield from (op.Fill([n, 128, 128], np.float32(1)), op.BroadcastTo(real(128), [n, 128, 128]))
    yield from (op.Range(np.int32(0), 4096 * n, 1), op.OneHot(ids(16 * n, below=1000), 1000, 1.0, 0.0))
    yield from each("SpaceToBatchND BatchToSpaceND", real(4 * n, 8, 8, 64), [2, 2], [[0, 0], [0, 0]])
    yield from (op.DepthToSpace(image, block_size=2), op.InvertPermutation(order))
    yield op.Gather(const(table), ids(256 * n, below=10_000))
    yield op.GatherV2(const(table), ids(256 * n, below=10_000), 0)
    yield op.GatherNd(real(128, 128, 16), places)
    yield op.ScatterNd(places, real(256 * n, 16), [128, 128, 16])
    yield op.DynamicPartition(real(256 * n, 64), ids(256 * n, below=4), num_partitions=4)
    yield from each("DynamicStitch ParallelDynamicStitch", np.split(order, 2), [real(128 * n, 64)] * 2)


def searching(n):
    x, keys = real(4 * n, 1000), ids(1024 * n, below=30_000, dtype="int64")
    yield from (op.TopKV2(x, 5), Workload(op.TopKV2(real(1, 2048 * n), 100), "one row"), op.Where(x > 0))
    yield from (*each("Unique UniqueWithCounts", keys), Workload(op.Unique(keys * 1_000_003), "hashes"))
    yield Workload(op.Unique(words(1024 * n)), "strings")
    yield op.Bucketize(x, boundaries=np.linspace(-2, 2, 20).tolist())
    yield op.UpperBound(np.sort(real(1, 100)), x.reshape(1, -1))
    yield op.NearestNeighbors(real(16 * n, 64), const(real(100, 64)), 1)


def linear_algebra(n):
    x, weights, heads = real(4 * n, 512), const(real(512, 512)), real(n, 64, 64)
    square = real(8 + 2 * n, 8 + 2 * n)
    definite = square @ square.T + 100 * np.eye(len(square), dtype=np.float32)
    yield from (op.MatMul(x, weights), op.BatchMatMulV2(heads, heads, adj_y=True))
    yield op._FusedMatMul(x, weights, [const(real(512))], fused_ops=["BiasAdd", "Relu"])
    yield op.Einsum([real(n, 16, 256), const(real(256, 4, 64))], equation="abc,cde->abde")
    yield from rare(*each("Cholesky MatrixInverse", definite), op.MatrixSolve(definite, square))
    yield from rare(op.Svd(square, compute_uv=False)[0], op.MatrixBandPart(heads, -1, 0))


def activations(n):
    x, y = real(n * n // 4 + 1, 1000), positive(n * n // 4 + 1, 1000)
    yield from each("Elu LeakyRelu LogSoftmax Relu Relu6 Selu Sigmoid Softmax Softplus Softsign", x)
    yield from each("ReluGrad RsqrtGrad SigmoidGrad TanhGrad", y, x)
    yield from (op.BiasAdd(x, const(real(1000))), op.BiasAddGrad(x))
    yield op.SparseSoftmaxCrossEntropyWithLogits(x, ids(len(x), below=1000))
    yield from rare(op.FakeQuantWithMinMaxArgs(x), op.QuantizeV2(x, -2.0, 2.0, T="quint8"))


def convolutions(n):
    batch, side = (1, 8) if n == SMALL else (4, 56)
    x, volume = real(batch, side, side, 64), real(batch, 8, side // 2, side // 2, 16)
    weights, cubes, scale = const(real(3, 3, 64, 64)), const(real(3, 3, 3, 16, 16)), const(positive(64))
    same, same_3d = ({"strides": [1] * rank, "padding": "SAME"} for rank in (4, 5))
    pool = {"ksize": [1, 2, 2, 1], "strides": [1, 2, 2, 1], "padding": "VALID"}
    pooled = x.reshape(batch, side // 2, 2, side // 2, 2, 64).max((2, 4))
    yield from (op.Conv2D(x, weights, **same), op.Conv3D(volume, cubes, **same_3d))
    yield Workload(op.Conv2D(real(1, 4 * side, 4 * side, 3), const(real(3, 3, 3, 32)), **same), "colour")
    yield op.DepthwiseConv2dNative(x, const(real(3, 3, 64, 1)), **same)
    yield op.Conv2DBackpropInput(list(x.shape), weights, x, **same)
    yield Workload(
        op.Conv2DBackpropInput(list(x.shape), weights, pooled, **same | {"strides": pool["strides"]}),
        "strided",
    )
    yield op.Conv2DBackpropFilter(x, [3, 3, 64, 64], x, **same)
    yield op.Conv3DBackpropInputV2(list(volume.shape), cubes, volume, **same_3d)
    yield from (*each("AvgPool MaxPool", x, **pool), op.LRN(x))
    yield from each(
        "AvgPool3D MaxPool3D", volume, ksize=[1, 2, 2, 2, 1], strides=[1, 2, 2, 2, 1], padding="VALID"
    )
    yield from (op.AvgPoolGrad(list(x.shape), pooled, **pool), op.MaxPoolGrad(x, pooled, pooled, **pool))
    yield from (
        norm[0] for norm in each("FusedBatchNorm FusedBatchNormV3", x, *[scale] * 4, is_training=False)
    )
    yield op.FusedBatchNormGradV3(x, x, *[scale] * 4)[0]


def images(n):
    side, count = (32, 100) if n == SMALL else (512, 2000)
    x, scores = real(1, side, side, 3), real(count, low=0, high=1)
    yield from each("ResizeBicubic ResizeBilinear", x, [side * 3 // 4] * 2, half_pixel_centers=True)
    yield op.CropAndResize(real(1, 38, 38, 64), boxes(n), np.zeros(n, np.int32), [14, 14])
    yield from (op.DecodeJpeg(data.picture(side, "JPEG")), op.DecodePng(data.picture(side, "PNG")))
    yield op.NonMaxSuppressionV2(boxes(count), scores, 100, 0.5)
    yield op.NonMaxSuppressionV3(boxes(count), scores, 100, 0.5, 0.3)
    yield op.NonMaxSuppressionV5(boxes(count), scores, 100, 0.5, 0.3, 0.0)
    yield Workload(op.NonMaxSuppressionV5(boxes(count), scores, 100, 0.5, 0.3, 0.5), "soft")
    yield op.CombinedNonMaxSuppression(
        boxes(1, count, 1), real(1, count, 20, low=0, high=1), 20, 100, 0.5, 0.7
    )
    yield from rare(op.ResizeNearestNeighbor(x, [2 * side] * 2), op.RGBToHSV(positive(1, side, side, 3)))


def signals(n):
    frames = real(16 * n, 512)
    yield from (op.RFFT(frames, [512]), op.IRFFT(np.fft.rfft(frames), [512]))
    yield op.AudioSpectrogram(real(2500 * n, 1), window_size=480, stride=160)
    yield from (op.Mfcc(positive(1, 16 * n, 257), 16000), op.DecodeWav(data.recording(2500 * n)))


def text(n):
    lines, tokens, numbers = sentences(16 * n), words(16 * n, 16), real(256 * n)
    grams = {"separator": " ", "left_pad": "", "right_pad": "", "pad_width": 0, "ngram_widths": [1, 2]}
    yield from (op.StringLower(lines), op.StringSplit(lines, " "), op.StringSplitV2(lines, ""))
    yield Workload(op.StaticRegexReplace(lines, pattern="[[:punct:]]", rewrite=""), "class")
    yield Workload(op.StaticRegexReplace(lines, pattern="([.,!?])", rewrite=r" \1 "), "group")
    yield Workload(op.StaticRegexReplace(lines, pattern=r"(\w+), (\w+)", rewrite=r"\2 \1"), "groups")
    yield from (op.StringJoin([tokens, tokens], separator="_"), op.ReduceJoin(tokens, 1, separator=" "))
    yield op.UnsortedSegmentJoin(tokens.ravel(), ids(tokens.size, below=16 * n), 16 * n)
    yield op.StringNGrams(tokens.ravel(), np.arange(16 * n + 1) * 16, preserve_short_sequences=False, **grams)
    yield op.StringToHashBucketFast(tokens, num_buckets=1000)
    yield op.StringToHashBucketStrong(tokens, num_buckets=1000, key=[1, 2])
    yield from (op.AsString(numbers), Workload(op.AsString(ids(256 * n, below=10**6)), "integers"))
    yield from (
        op.StringToNumber(strings(numbers.astype(str).tolist())),
        op.UnicodeDecode(lines, input_encoding="UTF-8"),
    )
    yield op.DecodeBase64(strings(list(map(base64.urlsafe_b64encode, lines))))
    yield from (op.DecodePaddedRaw(lines, 128, out_type="uint8"), Workload(op.Equal(tokens, ""), "strings"))
    yield from rare(op.StaticRegexFullMatch(tokens, pattern="[a-m]+.*"), op.Substr(tokens, 0, 2))


def parsing(n):
    batch, dense = data.examples(1 if n == SMALL else 1024), data.NUMBERS + data.COUNTS
    defaults = [const([0], "float32")] * len(data.NUMBERS) + [const([0], "int64")] * len(data.COUNTS)
    types = {"sparse_types": ["string"] * len(data.TAGS), "dense_shapes": [[1]] * len(dense)}
    no_ragged = {"ragged_value_types": [], "ragged_split_types": []}
    yield op.ParseExample(batch, [], data.TAGS, dense, defaults, **types)
    yield op.ParseExampleV2(batch, [], data.TAGS, dense, [], defaults, num_sparse=5, **types, **no_ragged)
    frames = {"feature_list_dense_types": ["float32"], "feature_list_dense_shapes": [[16]]}
    yield op.ParseSingleSequenceExample(
        data.sequence_example(16 * n), [], [], [], [], ["frames"], [], "", **frames
    )
    lines = strings([b"%f,%d,%s" % (at / 7, at, word) for at, word in enumerate(words(16 * n))])
    yield from rare(op.DecodeCSV(lines, [[0.0], [0], [""]]))


def sparse_and_ragged(n):
    rows = 64 * n
    (indices, shape), bounds = sparse(rows), splits(rows)
    values, whole = real(len(indices)), ids(len(indices), below=100, dtype="int64")
    hashed = {"hashed_output": True, "num_buckets": 1000, "hash_key": 7, "internal_type": "int64"}
    yield from (
        op.SparseToDense(indices, shape, values, 0.0),
        op.SparseFillEmptyRows(indices, values, shape, 0.0),
    )
    yield op.SparseReshape(indices, shape, [-1, 8, 8])
    yield op.SparseCross([indices], [whole], [shape], [words(rows, 1)], out_type="int64", **hashed)
    yield op.RaggedTensorToTensor([-1, -1], values, 0.0, [bounds], row_partition_types=["ROW_SPLITS"])
    yield op.RaggedGather([bounds], values, ids(rows, below=rows), OUTPUT_RAGGED_RANK=1)
    yield from (
        op.RaggedRange(0, ids(rows, below=32), 1),
        op.RaggedBincount(bounds, whole, 100, const([], "float32")),
    )
    yield from rare(op.SparseTensorDenseMatMul(indices, values, shape, real(64, 64)))
    sets = ids(rows, 8, below=16), ids(rows, 8, below=16, seed=1)
    yield from rare(op.DenseToDenseSetOperation(*sets, set_operation="intersection"))


def tables(n):
    numbers = np.arange(len(data.vocabulary()))
    for note, keys, asked in [
        ("strings", data.vocabulary(), words(1024 * n)),
        ("integers", numbers * 7919, ids(1024 * n, below=33_000, dtype="int64") * 7919),
    ]:
        types, values = {"key_dtype": keys.dtype, "value_dtype": "int64"}, np.arange(len(asked))
        fixed, mutable = op.HashTableV2(**types), op.MutableHashTableV2(**types)
        fill = op.LookupTableImportV2(fixed, const(keys), const(numbers))
        yield Workload(op.LookupTableFindV2(fixed, asked, const(-1, "int64")), note, (fill,))
        # Once repeated, an insertion finds its keys there, and a removal finds them gone.
        changes = each("LookupTableImportV2 LookupTableInsertV2", mutable, asked, values)
        for change in [*changes, op.LookupTableRemoveV2(mutable, asked)]:
            yield Workload(change, note, after=(op.LookupTableSizeV2(mutable),))


def training(n):
    shape = [256 * n, 64]
    x, rows, start = real(*shape), ids(64 * n, below=shape[0]), op.Fill(shape, 1.0)
    refs = [op.VariableV2(shape=shape, dtype="float32", shared_name=name) for name in "xyz"]
    handles = [op.VarHandleOp(shape=shape, dtype="float32", shared_name=name) for name in "uvw"]
    ref, handle, adam = refs[0], handles[0], (0.9, 0.999, 0.01, 0.9, 0.999, 1e-7, x)
    for update in [
        *each("Assign AssignAdd AssignSub", ref, x),
        op.ScatterAdd(ref, rows, real(len(rows), 64)),
        op.ApplyGradientDescent(ref, 0.01, x),
        op.ApplyAdam(*refs, *adam),
    ]:
        yield Workload(
            update, before=tuple(op.Assign(each, start) for each in refs), after=(op.Identity(ref),)
        )
    state = {
        "before": tuple(op.AssignVariableOp(each, start) for each in handles),
        "after": (op.ReadVariableOp(handle, dtype="float32"),),
    }
    for update in [
        *each("AssignVariableOp AssignAddVariableOp AssignSubVariableOp", handle, x),
        op.ResourceScatterNdAdd(handle, rows[:, None], real(len(rows), 64)),
        op.ResourceApplyGradientDescent(handle, 0.01, x),
        op.ResourceApplyKerasMomentum(*handles[:2], 0.01, x, 0.9),
    ]:
        yield Workload(update, **state)
    yield Workload(op.ResourceGather(handle, rows, dtype="float32"), before=state["before"])
    yield from rare(Workload(op.ResourceApplyAdam(*handles, *adam), **state))


def sequences(n):
    x, steps, floats = real(2 * n, 32, 256), list(range(2 * n)), {"element_dtype": "float32"}
    listed = op.TensorListFromTensor(x, [32, 256])
    yield op.TensorListStack(op.TensorListSetItem(listed, 1, real(32, 256)), [32, 256], **floats)
    yield op.TensorListGetItem(listed, np.int32(1), [32, 256], **floats)
    array = op.TensorArrayV3(len(x), dtype="float32")
    flow = op.TensorArrayScatterV3(array, steps, x, array[1])
    yield op.TensorArrayGatherV3(array, steps, flow, dtype="float32")
    yield op.TensorArrayConcatV3(array, flow, dtype="float32")


def random(n):
    shape, seeded = np.int32([4 * n, 1024]), {"dtype": "float32", "seed": 1, "seed2": 2}
    yield op.RandomUniform(shape, **seeded)
    yield op.StatelessRandomUniformV2(shape, np.uint64([1]), np.uint64([2, 3]), 1)
    yield from rare(*each("RandomStandardNormal TruncatedNormal", shape, **seeded))


FAMILIES = {
    family.__name__: family
    for family in (
        *(elementwise, reductions, arrays, searching, linear_algebra, activations, convolutions, images),
        *(signals, text, parsing, sparse_and_ragged, tables, training, sequences, random),
    )
}
