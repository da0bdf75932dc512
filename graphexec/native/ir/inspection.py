"""Reading the loop IR: as text, and to check its rules."""

from __future__ import annotations

from collections.abc import Sequence

from graphexec.native.ir.sizes import symbols_of
from graphexec.native.ir.statements import (
    COUNTING,
    Apply,
    Attention,
    Branch,
    Buffer,
    Expression,
    Guard,
    Literal,
    Loop,
    Measure,
    Product,
    Reduce,
    Rows,
    Statement,
    Store,
    View,
    stores_of,
    walk,
)
from graphexec.native.ir.types import ArrayType, InvalidIRError


def dump(statements: Sequence[Statement]) -> str:
    """Return the loop IR as text. A view is written as its buffer, then [offset; strides]."""
    names: dict[Buffer, str] = {COUNTING: "iota"}
    lines: list[str] = []

    def formula(node: Expression, terms: dict[int, str], indent: str) -> str:
        match node:
            case View(buffer, _, strides, offset, indices, step):
                name = names.setdefault(buffer, f"{buffer.kind}{len(names)}")
                gathered = f" + {step} * {formula(indices, terms, indent)}" if indices else ""
                return f"{name}[{offset}{gathered}; {', '.join(map(str, strides))}]"
            case Literal(value):
                return str(value)
            case Apply(function, args) if id(node) not in terms:
                operands = ", ".join([formula(arg, terms, indent) for arg in args])
                terms[id(node)] = f"t{len(terms)}"
                lines.append(f"{indent}{terms[id(node)]} = {function}({operands})")
            case Reduce(function, operand, _, reduced):
                return f"reduce({function} over {list(reduced)}, {formula(operand, terms, indent)})"
            case Product(a, b):
                return f"product({formula(a, terms, indent)}, {formula(b, terms, indent)})"
        return terms[id(node)]

    def write(block: Sequence[Statement], indent: str) -> None:
        inner = indent + "  "
        for statement in block:
            match statement:
                case Store(target, value, in_order):
                    lines.append(
                        f"{indent}for {ArrayType(target.dtype, target.shape)}{' in order' * in_order}:"
                    )
                    lines.append(f"{inner}{formula(target, {}, inner)} = {formula(value, {}, inner)}")
                case Rows(count, stores):
                    lines.append(f"{indent}for each of {count} rows:")
                    write(stores, inner)
                case Attention(scoring, rows, mixing):
                    lines.append(f"{indent}for each block of rows:")
                    write([scoring, rows, mixing], inner)
                case Guard(condition, reason) | Measure(condition, _, reason):
                    verb = f"{statement.symbol} =" if isinstance(statement, Measure) else "guard"
                    lines.append(f"{indent}{verb} {formula(condition, {}, inner)}  # {reason}")
                case Loop(condition, (test, body)):
                    lines.append(f"{indent}loop:")
                    write(test, inner)
                    lines.append(f"{inner}break unless {formula(condition, {}, inner)}")
                    write(body, inner)
                case Branch(condition, blocks):
                    for number, choice in enumerate(blocks):
                        lines.append(f"{indent}if {formula(condition, {}, inner)} chooses {number}:")
                        write(choice, inner)

    write(statements, "")
    return "\n".join(lines)


def verify(statements: Sequence[Statement]) -> None:
    """Check that no buffer is read before it is written, and that views of fixed size stay in bounds."""
    written: set[Buffer] = set()
    for statement in walk(statements):
        for store in stores_of(statement):
            if store.target.buffer.kind in ("input", "constant"):
                raise InvalidIRError(f"a store writes to an {store.target.buffer.kind} buffer")
            written.add(store.target.buffer)
            for view in store.views():
                _check_view(view, written)


def _check_view(view: View, written: set[Buffer]) -> None:
    if view.buffer.kind in ("temporary", "scratch", "output") and view.buffer not in written:
        raise InvalidIRError(f"a {view.buffer.kind} buffer is read before it is written")
    if symbols_of([view.shape, view.strides, view.offset, view.buffer.size]) or 0 in view.shape:
        return
    reaches = [stride * (size - 1) for size, stride in zip(view.shape, view.strides, strict=True)]
    first, last = (view.offset + sum(end(each, 0) for each in reaches) for end in (min, max))
    if view.buffer is not COUNTING and not 0 <= first <= last < view.buffer.size:
        raise InvalidIRError(f"a view spans elements {first} to {last} of a buffer of {view.buffer.size}")
