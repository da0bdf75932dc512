import numpy as np

from tests.ops.declare import case, floats, ints, op, strings

WORDS = {"key_dtype": "string", "value_dtype": "int64"}
NUMBERS = {"key_dtype": "int64", "value_dtype": "float32"}
KEYS, IDS, NONE = strings(["a", "b\0", ""]), np.int64([5, 6, 7]), np.int64(-1)
ASKED = strings([["b", "b\0"], ["", "z"]])


def longs(*shape, low=0, high=9):
    return ints(*shape, low=low, high=high, dtype="int64")


def static(table, initialize=op.InitializeTableV2, find=op.LookupTableFindV2, size=op.LookupTableSizeV2):
    return case(
        size(table),
        find(table, KEYS, NONE),
        initialize(table, KEYS, IDS),
        initialize(table, KEYS, IDS),
        initialize(table, KEYS[:2], IDS[:2]),
        (find(table, ASKED, NONE), find(table, strings("a"), NONE), size(table)),
        find(table, ASKED, longs(2, 2)),
        find(table, ASKED, longs(2)),
    )


def export(table, key_dtype, value_dtype, op=op.LookupTableExportV2):
    return op(table, Tkeys=key_dtype, Tvalues=value_dtype)


def mutable(table, *value_shape):
    find = op.LookupTableFindV2(table, np.arange(10), floats(*value_shape))
    look = find, op.LookupTableSizeV2(table)
    return case(
        look,
        op.LookupTableInsertV2(table, longs(6), floats(6, *value_shape)),
        op.LookupTableRemoveV2(table, longs(4)),
        op.LookupTableInsertV2(table, longs(), floats(*value_shape)),
        op.LookupTableInsertV2(table, longs(2), floats(3, *value_shape)),
        (*look, op.LookupTableFindV2(table, longs(2, 3), floats(2, 3, *value_shape))),
        op.LookupTableImportV2(table, longs(1), floats(1, *value_shape)),
        (*look, export(table, **NUMBERS)),
    )


def old_mutable(table, *value_shape):
    return case(
        op.LookupTableImport(table, longs(1), floats(1, *value_shape)),
        export(table, **NUMBERS, op=op.LookupTableExport),
        op.LookupTableInsert(table, longs(3), floats(3, *value_shape)),
        op.LookupTableFind(table, np.arange(10), floats(*value_shape)),
    )


def dense(empty, deleted, keys, *value_shape):
    """Fill it past its first buckets, and then move them to another table."""
    attrs = {"value_dtype": "float32", "value_shape": value_shape, "initial_num_buckets": 4}
    table, other = (op.MutableDenseHashTableV2(empty, deleted, **attrs) for _ in range(2))
    buckets = export(table, keys.dtype, "float32")
    return case(
        op.LookupTableInsertV2(table, keys[:3], floats(3, *value_shape)),
        op.LookupTableInsertV2(table, keys[2:], floats(len(keys) - 2, *value_shape)),
        op.LookupTableRemoveV2(table, keys[1:2]),
        op.LookupTableFindV2(table, empty[None], floats(*value_shape)),
        op.LookupTableInsertV2(table, deleted[None], floats(1, *value_shape)),
        (buckets, op.LookupTableImportV2(other, buckets[0], buckets[1])),
        (op.LookupTableFindV2(other, keys, floats(*value_shape)), op.LookupTableSizeV2(other)),
    )


def anonymous(table, *value_shape):
    """Each step has a new one."""
    find = op.LookupTableFindV2(table, np.arange(5), floats(*value_shape))
    fill = op.LookupTableInsertV2(table, np.arange(3), floats(3, *value_shape))
    return case(find.after(fill), find)


TABLE = op.HashTableV2(**WORDS)
NAMELESS = op.AnonymousHashTable(**WORDS)
MARKERS = np.int64(-1), np.int64(-2)

CASES = [
    static(TABLE),
    static(TABLE, op.LookupTableImportV2),
    static(op.HashTable(**WORDS), op.InitializeTable, op.LookupTableFind, op.LookupTableSize),
    op.InitializeTableV2(TABLE, strings(["a", "a"]), np.int64([1, 2])),
    op.InitializeTableV2(TABLE, strings(["a", "a"]), np.int64([1, 1])),
    op.InitializeTableV2(TABLE, KEYS[:0], IDS[:0]),
    op.InitializeTableV2(TABLE, KEYS, floats(3)),
    op.InitializeTableV2(op.MutableHashTableV2(**WORDS), KEYS, IDS),
    op.LookupTableInsertV2(TABLE, KEYS, IDS),
    export(TABLE, **WORDS),
    case(
        op.InitializeTableV2(op.HashTableV2(shared_name="t", **WORDS), KEYS, IDS),
        op.LookupTableSizeV2(op.HashTableV2(shared_name="t", **WORDS)),
        op.LookupTableSizeV2(op.HashTableV2(shared_name="t", container="other", **WORDS)),
        op.LookupTableSizeV2(op.HashTableV2(shared_name="t", **NUMBERS)),
    ),
    op.LookupTableFindV2(NAMELESS, ASKED, NONE).after(op.InitializeTableV2(NAMELESS, KEYS, IDS)),
    mutable(op.MutableHashTableV2(**NUMBERS)),
    mutable(op.MutableHashTableOfTensorsV2(value_shape=[2], **NUMBERS), 2),
    old_mutable(op.MutableHashTable(**NUMBERS)),
    old_mutable(op.MutableHashTableOfTensors(value_shape=[2], **NUMBERS), 2),
    op.LookupTableSizeV2(op.MutableHashTableOfTensorsV2(**NUMBERS)),
    anonymous(op.AnonymousMutableHashTable(**NUMBERS)),
    anonymous(op.AnonymousMutableHashTableOfTensors(value_shape=[2], **NUMBERS), 2),
    anonymous(op.AnonymousMutableDenseHashTable(*MARKERS, value_dtype="float32")),
    dense(*MARKERS, np.int64([3, 11, -5, 19, 4])),
    dense(np.int64([0, 0]), np.int64([0, 1]), np.int64([[1, 0], [0, 2], [-7, 2**40], [5, 5]]), 2),
    dense(strings(""), strings("$"), strings(["a", "bb", "eight ch", "more than eight"])),
    op.LookupTableSizeV2(op.MutableDenseHashTableV2(NONE, NONE, value_dtype="float32")),
    op.LookupTableSizeV2(op.MutableDenseHashTableV2(*MARKERS, value_dtype="float32", initial_num_buckets=12)),
]


def generate(rng):
    keys = np.int64(rng.sample(range(3000), rng.randint(3, 900)))
    yield dense(*MARKERS, keys * rng.choice([1, 64, 2**40]), *rng.choice([(), (2,)]))
    table = op.MutableHashTableV2(**NUMBERS)
    find = op.LookupTableFindV2(table, longs(2000, high=3000), floats())
    insert = op.LookupTableInsertV2(table, keys, floats(len(keys)))
    yield case(find, insert, find, op.LookupTableRemoveV2(table, longs(500, high=3000)), find, insert, find)
