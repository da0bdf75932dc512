"""The processor that code is made for. Vector widths and tile sizes all follow from this."""

from __future__ import annotations

import os
from dataclasses import dataclass
from functools import cache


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

    def lanes(self, itemsize: int) -> int:
        return self.vector_bytes // itemsize


@cache
def host() -> Target:
    from llvmlite import binding

    features = binding.get_host_cpu_features().flatten()
    return Target.named(binding.get_process_triple(), binding.get_host_cpu_name(), features)


def cores() -> int:
    """Return how many cores this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
