"""Serialised Examples to columns of values, with no Python code run for each feature.

Protobuf's parser merges all occurrences of a message field, joining the lists inside. So a batch is wrapped
as one message and read through the views in schemas/example.proto: once for the keys and the encoded
features, then once for each type of value. Features that nobody asks for are never decoded. Merging loses
the bounds between messages, so a random mark follows each.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError

from graphexec.errors import InvalidArgumentError
from graphexec.framework.current import poll
from graphexec.framework.primitives import Tensor, full
from graphexec.graph import proto
from graphexec.graph.dtypes import STRING, DType, name_of
from graphexec.kernels.partitions import INT64, flatten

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


def _parse_marked(
    view: Any, messages: list[bytes], mark: proto.Message, describe: Callable[[int], str]
) -> proto.Message:
    marked = [mark.SerializeToString()] * (2 * len(messages))
    marked[::2] = messages
    return _parse_all(view, marked, lambda index: describe(index // 2))


class Batch:
    """Examples or SequenceExamples."""

    def __init__(self, records: list[bytes]) -> None:
        self._size, self._mark = len(records), os.urandom(16)
        entries = {"entries": {"keys": [self._mark], "values": [self._mark]}}
        mark = proto.ExampleColumns.Rows(features=entries, feature_lists=entries)
        self._columns = _parse_marked(proto.ExampleColumns, records, mark, "the example {}".format).rows

    def table(self, field: str, keys: list[bytes], typed: range = range(0)) -> Table:
        """Look keys up in the map "features" or "feature_lists". The last entry with a key counts.

        For the keys whose positions are `typed`, an entry that holds no list at all is passed over.
        """
        slots = {key: slot for slot, key in enumerate(keys)}
        if len(slots) < len(keys):
            repeated = next(key for slot, key in enumerate(keys) if slots[key] != slot)
            raise InvalidArgumentError(f"the feature {repeated!r} is asked for twice")
        entries = getattr(self._columns, field).entries
        names, encoded = entries.keys[:], entries.values[:]
        values = np.fromiter(encoded, object, len(encoded))
        # Keys that were not asked for land in a spare last row, and marks in the one before it.
        period = names.index(self._mark) + 1 if names else 0
        targets = _positions(names, slots | {self._mark: len(keys)}, period)
        is_mark = targets == len(keys)
        if len(names) != len(values) or values[is_mark].tolist() != [self._mark] * self._size:
            raise InvalidArgumentError("an example is damaged: a feature lacks its key or its value")
        if typed and not all(encoded):
            targets[~values.astype(bool) & (targets >= typed.start) & (targets < typed.stop)] = -1
        found = full((len(keys) + 2, self._size), np.int64(-1))
        found[targets, is_mark.cumsum() - is_mark] = np.arange(len(names))
        values[-1:] = b""  # The last mark serves as what absent keys find.
        return Table(values[found[:-2]], found[:-2] >= 0)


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

    Should the data hold the same value as the mark, too many marks turn up, and another is drawn.
    """
    field = _LISTS[dtype]
    while True:
        mark = _random_value(dtype)
        feature = proto.Feature(**{field: {"value": mark.tolist()}})
        lists = _parse_marked(proto.FeatureColumns, encoded.tolist(), feature, describe).lists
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
