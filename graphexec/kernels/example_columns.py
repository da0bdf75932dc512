"""Serialised Examples to columns of values, with no Python code run for each feature.

Protobuf's parser merges all occurrences of a message field, joining the lists inside. So a batch is wrapped
as one message and read through the views in schemas/example.proto: once for the keys and the encoded
features, then once for each type of value. Features that nobody asks for are never decoded.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from itertools import repeat
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError

from graphexec.errors import InvalidArgumentError
from graphexec.framework.current import poll
from graphexec.framework.primitives import Tensor, full
from graphexec.graph import proto
from graphexec.graph.dtypes import STRING, DType, name_of
from graphexec.kernels.partitions import INT64, flatten, lengths_of, row_ids

_LISTS = {STRING: "bytes_list", np.dtype(np.float32): "float_list", INT64: "int64_list"}


class Table(NamedTuple):
    """What each record holds under each key that was asked for. Both parts are [key, record]."""

    encoded: Tensor  # empty where the key is absent
    present: Tensor


def _parse_all(view: Any, messages: Sequence[bytes], describe: Callable[[int], str]) -> proto.Message:
    """Parse messages as the occurrences of a view's one field."""
    poll()
    try:
        return view.FromString(proto.BytesList(value=messages).SerializeToString())
    except DecodeError:
        index = next((index for index, message in enumerate(messages) if not _parses(view, message)), None)
    if index is None:
        raise InvalidArgumentError("the batch is too large to parse: give fewer than 2 GiB at a time")
    raise InvalidArgumentError(f"{describe(index)} is damaged: it starts {messages[index][:40]!r}")


def _parses(view: Any, message: bytes) -> bool:
    try:
        view.FromString(proto.BytesList(value=[message]).SerializeToString())
    except DecodeError:
        return False
    return True


class Batch:
    """Examples or SequenceExamples."""

    def __init__(self, records: list[bytes]) -> None:
        rows = _parse_all(proto.ExampleRows, records, "the example {}".format)
        self._rows = rows.rows
        # Written out again, an entry has at most one key and one value, so equal counts mean they pair up.
        self._columns = proto.ExampleColumns.FromString(rows.SerializeToString()).rows

    def table(self, field: str, keys: list[bytes], typed: range = range(0)) -> Table:
        """Look keys up in the map "features" or "feature_lists". The last entry with a key counts.

        For the keys whose positions are `typed`, an entry that holds no list at all is passed over.
        """
        slots = {key: slot for slot, key in enumerate(keys)}
        if len(slots) < len(keys):
            repeated = next(key for slot, key in enumerate(keys) if slots[key] != slot)
            raise InvalidArgumentError(f"the feature {repeated!r} is asked for twice")
        counts = np.fromiter(map(len, map(attrgetter(f"{field}.entries"), self._rows)), INT64)
        entries = getattr(self._columns, field).entries
        names, values = entries.keys[:], entries.values[:]
        if not len(names) == len(values) == counts.sum():
            raise InvalidArgumentError("an example is damaged: a feature lacks its key or its value")
        # Keys that were not asked for land in a spare last row, and absent ones find a spare last value.
        targets = _positions(names, slots, int(counts[0]) if len(counts) else 0)
        if typed and not all(values):
            targets[(lengths_of(values) == 0) & (targets >= typed.start) & (targets < typed.stop)] = -1
        found = full((len(keys) + 1, len(counts)), np.int64(-1))
        found[targets, row_ids(counts)] = np.arange(len(names))
        values.append(b"")
        return Table(np.fromiter(values, object, len(values))[found[:-1]], found[:-1] >= 0)


def _positions(names: list[bytes], slots: dict[bytes, int], period: int) -> Tensor:
    """Look each name up. One writer mostly gives every example the same keys, and comparing beats hashing."""
    if 0 < period < len(names) and names[:period] * (times := len(names) // period) == names:
        return np.tile(_positions(names[:period], slots, 0), times)
    return np.fromiter(map(slots.get, names, repeat(-1)), INT64, len(names))


def split_feature_lists(encoded: Tensor, key: bytes) -> tuple[Tensor, Tensor]:
    """Return the encoded features of FeatureLists, and how many each holds."""
    try:
        return flatten([proto.BytesList.FromString(each).value[:] for each in encoded])
    except DecodeError:
        raise InvalidArgumentError(f"the feature list {key!r} is damaged") from None


def decode_features(encoded: Tensor, dtype: DType, describe: Callable[[int], str]) -> tuple[Tensor, Tensor]:
    """Return the values of a vector of encoded Features, and how many each holds.

    Merging loses the bounds between features, so a random mark follows each. Should the data hold the
    same value, too many marks turn up, and another is drawn.
    """
    field = _LISTS[dtype]
    while True:
        mark = _random_value(dtype)
        marked = [proto.Feature(**{field: {"value": mark.tolist()}}).SerializeToString()] * (2 * len(encoded))
        marked[::2] = encoded.tolist()
        lists = _parse_all(proto.FeatureColumns, marked, lambda index: describe(index // 2)).lists
        if len(lists.ListFields()) > 1:
            raise _wrong_type(encoded, dtype, describe)
        listed = getattr(lists, field).value
        values = np.fromiter(listed[:], object, len(listed)) if dtype == STRING else np.array(listed, dtype)
        is_mark = values == mark
        if len(ends := is_mark.nonzero()[0]) == len(encoded):
            counts = ends.copy()
            counts[1:] -= ends[:-1] + 1
            return values[~is_mark], counts


def _random_value(dtype: DType) -> Tensor:
    return (
        np.array([os.urandom(8)], object)
        if dtype == STRING
        else np.frombuffer(os.urandom(dtype.itemsize), dtype)
    )


def _wrong_type(encoded: Tensor, dtype: DType, describe: Callable[[int], str]) -> InvalidArgumentError:
    index, found = next(
        (index, other)
        for index, feature in enumerate(encoded)
        for other, field in _LISTS.items()
        if other != dtype and _parse_all(proto.FeatureColumns, [feature], describe).lists.HasField(field)
    )
    return InvalidArgumentError(f"{describe(index)} must be {name_of(dtype)}, but is {name_of(found)}")
