"""Symbolic sizes, which are not known until the code runs: a batch, a length, or a count of matches.

A `Size` is a polynomial in symbols, used in shapes in place of an int. Each symbol has a range, from which
memory is planned, and its value in the example. During tracing, a comparison that the ranges do not decide is
answered as for the example, and a guard checks that answer at run time. After tracing no guard can be added:
`==` asks whether two sizes are always equal, and an undecided `<` is an error.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import wraps
from typing import Any, NoReturn, TypeAlias

import numpy as np

from graphexec.arrays.primitives import UntraceableError, recorder

Number: TypeAlias = Any  # an int or a Size
Term: TypeAlias = tuple["Symbol | Quotient", ...]  # factors, in the order that they were made

SIZES_DIVERGE = "a later turn of a loop has sizes that take another path than the first did"


class NeedsNumberError(UntraceableError):
    """Tracing could go on if these symbols were plain numbers."""

    def __init__(self, symbols: Iterable[Symbol]) -> None:
        super().__init__("it needs a size that is known when it is compiled")
        self.symbols = set(symbols)


class SymbolTable:
    """One trace's symbols. `check` adds a guard that a size is not negative. It is None after tracing."""

    def __init__(self, check: Callable[[Size], object]) -> None:
        self.check: Callable[[Size], object] | None = check
        self.all: list[Symbol] = []
        self._quotients: dict[Any, Quotient] = {}
        self.quotient_bounds: dict[Quotient, tuple[int, int]] = {}  # until a symbol's range narrows

    def symbol(self, example: int | Callable[[], int], usual: int, least: int, most: int) -> Size:
        self.all.append(Symbol(self, len(self.all), example, max(usual, 1), least, most))
        return Size({(self.all[-1],): 1})

    def quotient(self, top: Number, bottom: Number) -> Size:
        new = Quotient(self, -1 - len(self._quotients), top, bottom)
        return Size({(self._quotients.setdefault((_key(top), _key(bottom)), new),): 1})


@dataclass(eq=False)
class Symbol:
    """An unknown size. Its range is guarded where it is defined, so a narrowing applies everywhere."""

    table: SymbolTable = field(repr=False)
    number: int
    found: int | Callable[[], int]  # its value in the example, or what works that out
    usual: int  # what the code is tuned for
    least: int
    most: int

    @property
    def example(self) -> int:
        if callable(self.found):
            self.found = self.found()
        return self.found

    def __str__(self) -> str:
        return f"n{self.number}"


@dataclass(eq=False)
class Quotient:
    """`top // bottom`, where `bottom` is positive."""

    table: SymbolTable = field(repr=False)
    number: int
    top: Number
    bottom: Number

    def __str__(self) -> str:
        return f"(({self.top}) // ({self.bottom}))"

    def _bounds(self) -> tuple[int, int]:
        """Quotients may nest, so working these out afresh could take exponential time."""
        if self not in (known := self.table.quotient_bounds):
            corners = [top // max(bottom, 1) for top in bounds(self.top) for bottom in bounds(self.bottom)]
            known[self] = min(corners), max(corners)
        return known[self]

    example = property(lambda self: example(self.top) // example(self.bottom))
    usual = property(lambda self: usual(self.top) // max(usual(self.bottom), 1))
    least = property(lambda self: self._bounds()[0])
    most = property(lambda self: self._bounds()[1])


def _of_integers(method: Callable[[Size, Number], Any]) -> Callable[[Size, Any], Any]:
    @wraps(method)
    def checked(self: Size, other: Any) -> Any:
        if type(other) is int or type(other) is Size:
            return method(self, other)
        if isinstance(other, float | np.floating):
            self.refuse()
        if not isinstance(other, Size | int | np.integer):
            return NotImplemented
        return method(self, other if isinstance(other, Size) else int(other))

    return checked


class Size:
    __slots__ = ("_key", "_symbols", "terms")

    def __init__(self, terms: dict[Term, int]) -> None:
        self.terms = terms
        self._key: frozenset[tuple[Term, int]] | None = None
        self._symbols: frozenset[Symbol] | None = None

    @property
    def key(self) -> frozenset[tuple[Term, int]]:
        """What is equal for the same polynomial."""
        self._key = self._key or frozenset(self.terms.items())
        return self._key

    @property
    def symbols(self) -> frozenset[Symbol]:
        self._symbols = self._symbols or frozenset(symbols_of([*self.terms]))
        return self._symbols

    def __repr__(self) -> str:
        products = (
            [str(times)] * (times != 1 or not term) + [*map(str, term)] for term, times in self.terms.items()
        )
        return " + ".join(map("*".join, products))

    def __hash__(self) -> int:
        return hash(self.key)

    @property
    def table(self) -> SymbolTable:
        return next(term[0].table for term in self.terms if term)

    def refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise NeedsNumberError(symbols_of([self]))

    def __index__(self) -> int:
        least, most = bounds(self)
        return least if least == most else self.refuse()

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return recorder.get().ufunc(ufunc, method, inputs, options)  # type: ignore[union-attr]

    def __neg__(self) -> Number:
        return self * -1

    def __abs__(self) -> Number:
        return self if self >= 0 else -self

    def __bool__(self) -> bool:
        return bool(self != 0)

    __array__ = __float__ = __truediv__ = __rtruediv__ = __pow__ = __rpow__ = refuse
    __add__ = __radd__ = _of_integers(lambda a, b: _sum([*a.terms.items(), *_terms(b).items()]))
    __sub__, __rsub__ = _of_integers(lambda a, b: a + -b), _of_integers(lambda a, b: -a + b)
    __mul__ = __rmul__ = _of_integers(lambda a, b: _product(a, b))
    __floordiv__ = _of_integers(lambda a, b: _floor_divide(a, b, a.table))
    __rfloordiv__ = _of_integers(lambda a, b: _floor_divide(b, a, a.table))
    __mod__, __rmod__ = _of_integers(lambda a, b: a - a // b * b), _of_integers(lambda a, b: b - b // a * a)
    __ge__ = _of_integers(lambda a, b: _is_natural(a - b))
    __le__ = _of_integers(lambda a, b: _is_natural(b - a))
    __gt__ = _of_integers(lambda a, b: _is_natural(a - b - 1))
    __lt__ = _of_integers(lambda a, b: _is_natural(b - a - 1))
    __eq__ = _of_integers(lambda a, b: same(a, b) or _is_zero(a - b))


def _terms(x: Number) -> dict[Term, int]:
    return x.terms if isinstance(x, Size) else {(): x}


def _key(x: Number) -> Any:
    return x.key if isinstance(x, Size) else x


def _sum(terms: Iterable[tuple[Term, int]]) -> Number:
    total: dict[Term, int] = {}
    for term, times in terms:
        total[term] = total.get(term, 0) + times
    total = {term: times for term, times in total.items() if times}
    return Size(total) if any(total) else total.get((), 0)


def _product(a: Size, b: Number) -> Number:
    if isinstance(b, int):
        return a if b == 1 else Size({term: times * b for term, times in a.terms.items()}) if b else 0
    return _sum(
        (tuple(sorted(first + second, key=lambda factor: factor.number)), one * other)
        for first, one in _terms(a).items()
        for second, other in _terms(b).items()
    )


def exact_quotient(top: Number, bottom: Number) -> Number | None:
    """Return the polynomial that `bottom` must be multiplied by to make `top`, if there is one."""

    if isinstance(top, int) and isinstance(bottom, int):
        return None if top % bottom else top // bottom
    if same(top, bottom):
        return 1

    def leading(x: Number) -> tuple[Term, int]:
        return max(
            _terms(x).items(), key=lambda item: (len(item[0]), [each.number for each in item[0][::-1]])
        )

    quotient, (divisor, by) = 0, leading(bottom)
    while not same(top, 0):
        term, times = leading(top)
        if times % by or Counter(divisor) - Counter(term):
            return None
        step = _sum([(tuple((Counter(term) - Counter(divisor)).elements()), times // by)])
        quotient, top = quotient + step, top - step * bottom
    return quotient


def _floor_divide(top: Number, bottom: Number, table: SymbolTable) -> Number:
    if not bottom > 0:
        raise NeedsNumberError(symbols_of([top, bottom]))
    if (exact := exact_quotient(top, bottom)) is not None:
        return exact
    if isinstance(bottom, Size):
        return table.quotient(top, bottom)
    if all(times < 0 for term, times in top.terms.items() if term):
        return -((bottom - 1 - top) // bottom)
    whole = _sum(
        (term, times // bottom) for term, times in top.terms.items() if not (term and times % bottom)
    )
    rest = top - whole * bottom
    match [(term, times) for term, times in _terms(rest).items() if term]:
        case []:
            return whole
        case [((Quotient(bottom=int()) as inner,), 1)]:  # Strided layers would nest these ever deeper.
            top = inner.top + rest.terms.get((), 0) * inner.bottom
            return whole + _floor_divide(top, inner.bottom * bottom, table)
    return whole + table.quotient(rest, bottom)


def _is_natural(x: Number) -> bool:
    """Say whether it is 0 or more."""
    least, most = bounds(x)
    if least >= 0 or most < 0:
        return least >= 0
    answer = example(x) >= 0
    _assume_natural(x if answer else -x - 1)
    return answer


def _is_zero(x: Number) -> bool:
    least, most = bounds(x)
    if least == most or not least <= 0 <= most or x.table.check is None:
        return least == most == 0
    if example(x) == 0:
        return _is_natural(x) and _is_natural(-x)
    _assume_natural(x - 1 if least == 0 else -x - 1 if most == 0 else x * x - 1)
    return False


def _assume_natural(x: Size) -> None:
    match [(term, times) for term, times in x.terms.items() if term]:
        case _ if x.table.check is None or not fits(x, np.dtype(np.int64)):
            x.refuse()
        case [((Symbol() as symbol,), times)] if times > 0:
            symbol.least = max(symbol.least, -(x.terms.get((), 0) // times))
        case [((Symbol() as symbol,), times)]:
            symbol.most = min(symbol.most, x.terms.get((), 0) // -times)
        case _:
            x.table.check(x)
            return
    x.table.quotient_bounds.clear()


def same(a: Number, b: Number) -> bool:
    """Say whether two sizes are the same polynomial. This assumes nothing."""
    return bool(_key(a) == _key(b))


def same_shape(a: Iterable[Number], b: Iterable[Number]) -> bool:
    return list(map(_key, a)) == list(map(_key, b))


def _value(x: Size, kind: str) -> int:
    return sum(times * math.prod(getattr(each, kind) for each in term) for term, times in x.terms.items())


def example(x: Number) -> int:
    return _value(x, "example") if isinstance(x, Size) else int(x)


def usual(x: Number) -> int:
    """Return the typical value, which the code is tuned for."""
    return _value(x, "usual") if isinstance(x, Size) else int(x)


def bounds(x: Number) -> tuple[int, int]:
    """Return a lower and an upper bound."""
    if not isinstance(x, Size):
        return x, x
    least = most = 0
    for term, times in x.terms.items():
        corners = [times]
        for factor in term:
            corners = [corner * end for end in (factor.least, factor.most) for corner in corners]
        least, most = least + min(corners), most + max(corners)
    return least, most


def most(x: Number) -> int:
    return bounds(x)[1]


def bound_in(x: Number, known: set[Symbol]) -> Number:
    """Return an upper bound in which only these symbols appear."""
    if symbols_of(x) <= known:
        return x
    total = 0
    for term, times in x.terms.items():
        kept = tuple(factor for factor in term if symbols_of(factor) <= known and factor.least >= 0)
        rest = _sum([(tuple(factor for factor in term if factor not in kept), times)])
        total = total + _sum([(kept, most(rest))])
    return total


def fits(x: Number, dtype: np.dtype[Any]) -> bool:
    (least, most), info = bounds(x), np.iinfo(dtype)
    return bool(info.min <= least and most <= info.max)


def symbols_of(values: Any) -> set[Symbol]:
    """Return the symbols in a size, or anywhere in lists, tuples and slices of them."""
    found: set[Symbol] = set()
    pending = [values]
    for each in pending:
        if (kind := type(each)) is int:
            continue
        if kind is Size:
            found |= each.symbols
        elif isinstance(each, (list, tuple)):
            pending += each
        elif kind is Symbol:
            found.add(each)
        elif kind is Quotient:
            pending += each.top, each.bottom
        elif kind is slice:
            pending += each.start, each.stop, each.step
    return found
