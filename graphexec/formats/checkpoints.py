"""Finding a checkpoint from any of its names, and reading it in either of TensorFlow's formats."""

from __future__ import annotations

import os
import re
from collections.abc import Container
from pathlib import Path, PureWindowsPath

from google.protobuf import text_format

from graphexec.errors import InvalidArgumentError, PathNotFoundError
from graphexec.formats import bundle, messages, near_misses, table
from graphexec.formats.access import Access, AllowFiles, PathLike, on_disk, own_folders, real
from graphexec.graph import dtypes, files, proto, shapes, tensors
from graphexec.graph.weights import Weights, sizes

_SUFFIX = re.compile(r"\.(index|meta|data-\d+-of-\d+)$")
_OLD_SHARD = r"-[\d?]{5}-of-[\d?]{5}"


def load_checkpoint(path: PathLike, *, allow_files: AllowFiles = False) -> Weights:
    """Return a checkpoint's tensors by name, with their checksums verified.

    `path` is its prefix, one of its files, or a folder. Symbolic links that lead out of that folder
    are followed only under `allow_files`.
    """
    with files.reporting("read", path):
        is_folder = real(path).is_dir()
        access = Access.of(own_folders(Path(path) if is_folder else Path(path).parent), allow_files)
        prefix = _latest_in(Path(path), access) if is_folder else prefix_of(path)
        return read(prefix, access)


def prefix_of(path: PathLike) -> str:
    name = os.fspath(path)
    return name if bundle.index_of(name).exists() else _SUFFIX.sub("", name)


def exists(prefix: str) -> bool:
    """Say whether any part of a checkpoint is there."""
    return os.path.lexists(bundle.index_of(prefix)) or bool(bundle.shards_of(prefix) or _old_shards(prefix))


def read(prefix: str, access: Access, names: Container[str] | None = None) -> Weights:
    index = bundle.index_of(prefix)
    if access.readable(index).exists():
        return bundle.read(prefix, access, names)
    if not (shards := _old_shards(prefix)):
        raise PathNotFoundError(f"there is no checkpoint at {prefix!r}: {index.name!r} is missing")
    weights = Weights(f"the checkpoint {prefix!r}")
    for path in shards:
        _read_old_shard(path, access.read(path), weights)
    return weights


def _latest_in(folder: Path, access: Access) -> str:
    if (folder / "variables").is_dir():
        return str(folder / "variables" / "variables")
    if (folder / "checkpoint").is_file() and (named := _named_in_state(folder, access)):
        return named
    prefixes = sorted(map(prefix_of, folder.glob("*.index")))
    if not prefixes:
        raise PathNotFoundError(f"there is no checkpoint in the folder {str(folder)!r}")
    if len(prefixes) > 1:
        raise InvalidArgumentError(
            f"the folder holds several checkpoints; name one, such as {prefixes[-1]!r}"
        )
    return prefixes[0]


def _named_in_state(folder: Path, access: Access) -> str | None:
    """Return the prefix that the file "checkpoint" names, if it can be read and names one."""
    try:
        text = messages.as_text(access.read(folder / "checkpoint"))
        state = text_format.Parse(text, proto.CheckpointState(), allow_unknown_field=True)
    except (text_format.ParseError, UnicodeDecodeError, DeprecationWarning):
        return None
    # It may hold the path on the machine that did the training, which may have run Windows.
    written = PureWindowsPath(on_disk(state.model_checkpoint_path))
    if not written.name:
        return None
    is_within = not written.anchor and ".." not in written.parts
    below = str(folder.joinpath(*written.parts))
    return below if is_within and exists(below) else str(folder / written.name)


def _old_shards(prefix: str) -> list[Path]:
    """Before bundles, a checkpoint was the file PREFIX, or the files PREFIX-00000-of-0000N."""
    if os.path.isfile(prefix):
        return [Path(prefix)]
    return bundle.files_after(re.sub(_OLD_SHARD + "$", "", prefix), _OLD_SHARD)


def _read_old_shard(path: Path, content: bytes, weights: Weights) -> None:
    near_misses.refuse_stand_in(content, repr(str(path)))
    listed: dict[str, proto.Message] = {}
    with bundle.parsing(path):
        for _, value in table.read(content):
            record = proto.SavedTensorSlices.FromString(value)
            listed.update((tensor.name, tensor) for tensor in record.meta.tensor)
            if not record.HasField("data"):
                continue
            if (tensor := listed.get(record.data.name)) is None:
                raise ValueError(f"it does not list {record.data.name!r}")
            shape = tuple(dim.size for dim in tensor.shape.dim)
            extent = bundle.extent_of(record.data.slice, shape)
            elements = record.data.data
            elements.dtype = tensor.type
            elements.tensor_shape.CopyFrom(shapes.to_proto(sizes(extent)))
            weights.add(
                tensor.name, dtypes.from_enum(tensor.type), shape, extent, tensors.from_proto(elements)
            )
