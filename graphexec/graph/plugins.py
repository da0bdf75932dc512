"""Packages that bring ops and kernels, through the `graphexec.kernels` entry point."""

from __future__ import annotations

import threading
import warnings

GROUP = "graphexec.kernels"

_lock = threading.RLock()
_started = threading.Event()


def load_plugins() -> None:
    """Import each installed plugin, and call it if it is a function. Only the first call does anything.

    A broken plugin gives a warning, so that it does not stop graphs that have no need of it.
    """
    with _lock:  # Other threads wait for the loading to end; a plugin's own look-ups go straight through.
        if _started.is_set():
            return
        _started.set()
        from importlib.metadata import entry_points  # Slow to import.

        for entry in entry_points(group=GROUP):
            try:
                if callable(plugin := entry.load()):
                    plugin()
            except Exception as error:
                message = f"the graphexec plugin {entry.name!r} ({entry.value}) failed to load: {error!r}"
                warnings.warn(message, RuntimeWarning, stacklevel=2)
