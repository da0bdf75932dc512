"""The message classes of schemas/*.proto, by name: `proto.GraphDef`.

They live in a descriptor pool of their own, so TensorFlow can be imported before or after us.
"""

from __future__ import annotations

from functools import cache
from importlib.resources import files
from typing import Any, TypeAlias

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

Message: TypeAlias = Any


@cache
def _pool() -> descriptor_pool.DescriptorPool:
    pool = descriptor_pool.DescriptorPool()
    compiled = files(__package__).joinpath("generated/descriptors.binpb").read_bytes()
    for file in descriptor_pb2.FileDescriptorSet.FromString(compiled).file:
        pool.Add(file)
    return pool


def __getattr__(name: str) -> Any:
    return _message_class(name)


@cache
def _message_class(name: str) -> Any:
    try:
        return message_factory.GetMessageClass(_pool().FindMessageTypeByName(f"graphexec.{name}"))
    except KeyError:
        raise AttributeError(name) from None
