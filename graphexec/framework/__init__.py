"""What a kernel sees: its base classes and context, the registry, resources and array primitives."""
