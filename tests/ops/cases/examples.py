import numpy as np

from graphexec.formats.example import example
from graphexec.graph import proto
from tests.ops.declare import op, strings

FIRST = example({"f": [0.5, 2], "i": [-1, 2**40, 3, 4], "s": b"a\0", "other": 1})
SECOND = example({"f": [3.0, 4.0], "i": [], "s": ["b", ""]})
BATCH = strings([FIRST, b"", SECOND])
# A float list that is not packed, under the key "f".
UNPACKED = bytes.fromhex("0a130a110a0166120c120a0d0000803f0d00000040")
TYPES = {"f": "float32", "i": "int64", "s": "string"}
REQUIRED = np.float32([])


def parse(records, sparse="", ragged="", types=TYPES, **dense):
    """Keys are letters. A dense feature is a shape and a default."""
    return op.ParseExampleV2(
        records,
        [],
        list(sparse),
        list(dense),
        list(ragged),
        [default for _, default in dense.values()],
        num_sparse=len(sparse),
        sparse_types=[types[key] for key in sparse],
        ragged_value_types=[types[key] for key in ragged],
        ragged_split_types=["int32"] * len(ragged),
        dense_shapes=[shape for shape, _ in dense.values()],
    )


def sequence(context, **lists):
    message = proto.SequenceExample.FromString(context)
    for key, steps in lists.items():
        features = (proto.Example.FromString(example({key: step})).features.feature[key] for step in steps)
        message.feature_lists.feature_list[key].feature.extend(features)
    return message.SerializeToString(deterministic=True)


STORIES = strings(
    [sequence(FIRST, f=[[1.0], [2.0]], i=[[1, 2], [], [3]], s=[["a"]]), sequence(SECOND, i=[[4]])]
)
CONTEXT = {"context_sparse_types": ["string"], "context_dense_shapes": [[2]]}
LISTS = {
    "feature_list_sparse_types": ["int64"],
    "feature_list_dense_types": ["float32"],
    "feature_list_dense_shapes": [[1]],
}
COUNTS = {"Ncontext_sparse": 1, "Nfeature_list_sparse": 1, "Nfeature_list_dense": 1}


def parse_sequences(records, optional=True, ragged=False, **changes):
    attrs = CONTEXT | LISTS | COUNTS | changes
    for part, name in (("context", "int64"), ("feature_list", "string")) if ragged else ():
        attrs |= {f"{part}_ragged_value_types": [name], f"{part}_ragged_split_types": ["int64"]}
    keys = ["s"], ["f"], ["i"] * ragged, ["i"], ["f"], ["s"] * ragged
    return op.ParseSequenceExampleV2(records, [], *keys, [optional], [REQUIRED], **attrs)


CASES = [
    *(parse(records, "fs", "i") for records in (BATCH, BATCH[:0], strings(FIRST), strings(b""))),
    *(parse(records, f=([2], np.float32([8, 9]))) for records in (BATCH, strings(b""), strings([UNPACKED]))),
    *(parse(records, f=([2, 1], REQUIRED)) for records in (BATCH, BATCH[::2], strings(FIRST))),
    *(parse(BATCH, i=(shape, np.int64(7))) for shape in ([None], [None, 2], [None, 3], [], [2, None])),
    parse(BATCH, s=([None], strings("?"))),
    parse(strings(FIRST), s=([], strings([]))),
    parse(BATCH, f=([2], np.float32([8]))),
    parse(BATCH, f=([None], REQUIRED)),
    parse(BATCH, "f", types={"f": "int64"}),
    parse(strings([FIRST + SECOND, SECOND + FIRST]), "fs"),
    parse(strings([FIRST + SECOND]), i=([None], np.int64(7))),
    parse(strings([FIRST] * 3), "s", f=([2], REQUIRED)),
    *(
        parse(strings([FIRST, damaged]), "f")
        for damaged in (FIRST[:-1], b"\x0a\x02\x0a", b"\x0a\x05\x0a\x03\x0a\x01f")
    ),
    parse(BATCH[None], "f"),
    op.ParseExample(
        BATCH, [], ["i"], ["f"], [np.float32([8, 9])], sparse_types=["int64"], dense_shapes=[[2]]
    ),
    op.ParseExample(BATCH, ["one name"], ["i"], [], [], sparse_types=["int64"], dense_shapes=[]),
    op.ParseSingleExample(
        strings(FIRST),
        [REQUIRED],
        num_sparse=1,
        sparse_keys=["i"],
        dense_keys=["f"],
        sparse_types=["int64"],
        dense_shapes=[[2]],
    ),
    parse_sequences(STORIES, ragged=True),
    parse_sequences(STORIES, optional=False),
    parse_sequences(STORIES[0, ...]),
    parse_sequences(STORIES, feature_list_dense_shapes=[[2]]),
    parse_sequences(STORIES, feature_list_sparse_types=["string"]),
    parse_sequences(strings([STORIES[0][:-1]])),
    op.ParseSequenceExample(
        STORIES,
        [],
        [REQUIRED],
        feature_list_dense_missing_assumed_empty=["f"],
        context_sparse_keys=["s"],
        context_dense_keys=["f"],
        feature_list_sparse_keys=["i"],
        feature_list_dense_keys=["f"],
        Ncontext_dense=1,
        **CONTEXT | LISTS | COUNTS,
    ),
    *(
        op.ParseSingleSequenceExample(
            STORIES[index, ...], optional, ["s"], ["f"], ["i"], ["f"], [REQUIRED], "", **CONTEXT | LISTS
        )
        for index, optional in ((0, []), (1, []), (1, ["f"]))
    ),
]


def generate(rng):
    def record():
        choices = {"f": [0.5, -1.0], "i": [-5, 0, 2**62], "s": ["", "ab"]}
        chosen = rng.sample(sorted(choices), rng.randint(0, 3))
        return example({key: rng.choices(choices[key], k=rng.choice([0, 2, 2, 4])) for key in chosen})

    records = strings([record() + rng.choice([b"", record()]) for _ in range(rng.randint(1, 3))])
    yield parse(records, "s", "i", f=([None, 2], np.float32(9)))
    yield parse(records[0, ...], "i", "s", f=([2], np.float32([8, 9])))
    many = strings([record() for _ in range(rng.choice([1, 3]))] * 12)
    yield parse(many, "si", f=([None, 2], np.float32(9)))
    yield parse(many, "f", "s", i=([2], np.int64([8, 9])))
    steps = {
        key: [rng.choices(some, k=rng.choice(sizes)) for _ in range(rng.randint(0, 12))]
        for key, some, sizes in [("f", [0.5, 2.0], [1]), ("i", [-1, 7], [0, 1, 3]), ("s", ["", "a"], [0, 2])]
    }
    yield parse_sequences(strings([sequence(FIRST, **steps), *STORIES][: rng.randint(1, 3)]), ragged=True)
    damaged = bytearray(example({"f": 2.0, "i": [1, 2], "s": "a"}))
    damaged[rng.randrange(len(damaged))] = rng.randrange(32)
    yield parse(strings([bytes(damaged)]), "fis")
