"""State that outlives a kernel's call: for a whole session, or until the end of one step."""

from __future__ import annotations

import asyncio
import inspect
import itertools
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from graphexec.errors import AlreadyExistsError, NotFoundError

DEFAULT_CONTAINER = "localhost"
_step_numbers = itertools.count()
_closing: set[asyncio.Task[None]] = set()  # An event loop holds its tasks only weakly.


class Resource:
    """Something that kernels share by name."""

    def close(self) -> Any:
        """Release what it holds. Called exactly once; may be `async`."""


R = TypeVar("R", bound=Resource)


class Container:
    """Resources by type and name, in the order of their creation. Safe across threads."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._resources: dict[tuple[type[Resource], str], Any] = {}
        self._lock = threading.RLock()

    def __len__(self) -> int:
        return len(self._resources)

    def __iter__(self) -> Iterator[tuple[type[Resource], str]]:
        return iter(list(self._resources))

    def create(self, kind: type[R], name: str, resource: R) -> None:
        with self._lock:
            if (kind, name) in self._resources:
                raise AlreadyExistsError(f"the {kind.__name__} {self.name}/{name} already exists")
            self._resources[kind, name] = resource

    def lookup(self, kind: type[R], name: str) -> R:
        resource: R | None = self._resources.get((kind, name))
        if resource is None:
            raise NotFoundError(f"there is no {kind.__name__} called {self.name}/{name}")
        return resource

    def lookup_or_create(self, kind: type[R], name: str, factory: Callable[[], R]) -> R:
        """Return the resource, calling `factory` only if nobody has made it yet."""
        with self._lock:
            if (kind, name) not in self._resources:
                self.create(kind, name, factory())
            return self.lookup(kind, name)

    def take_all(self) -> list[Resource]:
        """Empty the container, leaving it to the caller to close what it held."""
        with self._lock:
            resources, self._resources = list(self._resources.values()), {}
        return resources


class ScopedStepContainer(Container):
    """The resources of one step, which are closed when it ends, however it ends."""

    def __init__(self) -> None:
        super().__init__(f"__per_step_{next(_step_numbers)}")


class ResourceMgr:
    """A session's resources, in named containers."""

    def __init__(self) -> None:
        self._containers: dict[str, Container] = {}

    def container(self, name: str = "") -> Container:
        name = name or DEFAULT_CONTAINER
        if name not in self._containers:
            self._containers.setdefault(name, Container(name))
        return self._containers[name]

    def lookup(self, kind: type[R], name: str, container: str = "") -> R:
        return self.container(container).lookup(kind, name)

    def lookup_or_create(self, kind: type[R], name: str, factory: Callable[[], R], container: str = "") -> R:
        return self.container(container).lookup_or_create(kind, name, factory)

    def take_all(self) -> list[Resource]:
        return [
            resource for container in list(self._containers.values()) for resource in container.take_all()
        ]


def close_soon(resource: Resource) -> None:
    """Close a resource from code that cannot await."""
    if inspect.iscoroutine(closing := resource.close()):
        try:
            task = asyncio.get_running_loop().create_task(closing)
        except RuntimeError:
            asyncio.run(closing)
        else:
            _closing.add(task)
            task.add_done_callback(_closing.discard)


def closing_awaits(resources: Iterable[Resource]) -> bool:
    return any(inspect.iscoroutinefunction(resource.close) for resource in resources)


async def close_all(resources: list[Resource]) -> None:
    """Close each, newest first. If some raise, the rest still close, and the first error comes out."""
    failures: list[BaseException] = []
    for resource in reversed(resources):
        try:
            if inspect.isawaitable(closing := resource.close()):
                await closing
        except BaseException as error:
            failures.append(error)
    if failures:
        raise failures[0]
