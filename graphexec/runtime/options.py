"""How a session runs its graph. Only `precision` changes a result beyond rounding."""

from __future__ import annotations

from dataclasses import dataclass

from graphexec.compiler.pipeline import check_skippable
from graphexec.errors import InvalidArgumentError, UnimplementedError
from graphexec.formats.access import AllowFiles


@dataclass(frozen=True)
class SessionOptions:
    fuse: bool
    native: bool | None
    threads: int | None
    device: str | None
    allow_files: AllowFiles
    memory_limit: int
    skip_passes: tuple[str, ...] = ()
    precision: str = "float32"

    def __post_init__(self) -> None:
        check_skippable(self.skip_passes)
        for name in ("threads", "memory_limit"):
            if (value := getattr(self, name)) is not None and value < 1:
                raise InvalidArgumentError(f"{name} must be at least 1, but is {value}")
        if self.precision not in ("float32", "int8"):
            raise InvalidArgumentError(f"precision must be 'float32' or 'int8', not {self.precision!r}")
        if self.precision == "int8" and (self.native is False or not self.fuse):
            raise InvalidArgumentError(
                "precision='int8' needs machine code, so leave out native=False and fuse=False"
            )
        if self.device is not None and self.device.upper() != "CPU":
            raise UnimplementedError(f"graphexec has no kernels for the device {self.device!r}; use 'CPU'")
