"""The processor that code is made for. Vector widths and tile sizes all follow from this."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from graphexec.native.ir.sizes import usual
from graphexec.native.ir.types import DType

_FMA_LATENCY = 4
TALL_TILE = 6  # rows. Only a narrow tile has more, since wide ones then cut the usual widths evenly.
BYTES_IN_A_LANE = 4  # of a dot-product instruction


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    features: str
    vector_bytes: int
    registers: int

    @classmethod
    def named(cls, triple: str, cpu: str, features: str) -> Target:
        present = set(features.split(","))
        if "+avx512f" in present:
            return cls(triple, cpu, features, 64, 32)
        if "+avx2" in present:
            return cls(triple, cpu, features, 32, 16)
        return cls(triple, cpu, features, 16, 16 if triple.startswith("x86") else 32)

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86")

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))

    @property
    def converts_float16(self) -> bool:
        return self.is_arm or self.has("f16c")

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")

    def lanes(self, itemsize: int) -> int:
        return self.vector_bytes // itemsize


@cache
def host() -> Target:
    from llvmlite import binding

    features = binding.get_host_cpu_features().flatten()
    return Target.named(binding.get_process_triple(), binding.get_host_cpu_name(), features)


class Tile(NamedTuple):
    rows: int
    width: int


def tile_for(rows: int, columns: int, dtype: DType, target: Target, width: int = 0) -> Tile:
    """Return the tile that fits the registers and takes the fewest cycles for each step of depth.

    A `width` is that of panels which have been made already.
    """
    lanes, rows = target.lanes(dtype.itemsize), max(usual(rows), 1)
    vectors = max(-(-usual(columns) // lanes), 1)

    def cycles(tile: Tile) -> float:
        # Two multiply-adds or two loads a cycle. A little is added for loads, which may miss the cache.
        return sum(
            tall
            * wide
            * (max(height * across / 2, (height + across) / 2, _FMA_LATENCY) + height / 16 + across / 4)
            for height, tall in parts(rows, tile.rows)
            for across, wide in parts(vectors, tile.width // lanes)
        )

    fitting = [
        Tile(height, across * lanes)
        for across in ([width // lanes] if width else range(1, min(vectors, 8) + 1))
        for height in range(1, min(rows, 8 if across < 3 else TALL_TILE) + 1)
        if height * across + (across if height > 1 else 0) < target.registers
    ]
    return min(fitting, key=cycles)


def parts(total: int, size: int) -> list[tuple[int, int]]:
    """Split a total into whole parts and a remainder. Returns (size, count) for each."""
    return [(each, count) for each, count in ((size, total // size), (total % size, 1)) if each and count]
