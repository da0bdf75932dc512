"""A module for each family of kernels. Each has `CASES`, and may have `generate(rng)`, which yields more."""
