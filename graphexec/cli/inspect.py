"""`graphexec inspect`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from rich.text import Text

from graphexec.cli.options import AS_SAVED, Flag, Loading
from graphexec.cli.terminal import show, show_json
from graphexec.compiler.support import missing_ops, why_missing
from graphexec.formats.objects import SavedObjects
from graphexec.graph import dtypes
from graphexec.graph.graph import Graph
from graphexec.graph.node import Node
from graphexec.graph.specs import CompositeSpec, FeatureSpec, SignatureSpec, Spec, tensor_names

_MOST_SHOWN = 12


def inspect(path: Path, /, *, loading: Loading = AS_SAVED, json: Flag = False) -> None:
    """Describe a model: what it takes and gives, what it holds, and whether it will run.

    Parameters
    ----------
    path
        A SavedModel, a MetaGraph or a GraphDef.
    json
        Print everything, as one JSON object.
    """
    report = _report(loading.load(path))
    if json:
        show_json(report)
    else:
        show(Text("\n").join(_lines(report)))


def _report(graph: Graph) -> dict[str, Any]:
    model, objects = graph.model, SavedObjects(graph)
    traces = {path: list(objects.traces(number)) for path, number in objects.functions().items()}
    called = [] if graph.signatures else [trace.name for each in traces.values() for trace in each]
    bodies = [node for name in called for node in graph.library[name].pruned().nodes]
    missing = missing_ops([*_used_nodes(graph, has_functions=bool(called)), *bodies], graph.library)
    return {
        "kind": model.kind,
        "producer": graph.producer,
        "tensorflow_version": model.tensorflow_version,
        "tags": model.tags,
        "nodes": len(graph),
        "library_functions": len(graph.library),
        "graph_bytes": graph.to_proto().ByteSize(),
        "weights": len(model.weights or ()),
        "weight_bytes": model.weights.nbytes if model.weights else 0,
        "assets": sorted({asset.path for asset in model.assets}),
        "signatures": {name: _signature(signature) for name, signature in graph.signatures.items()},
        "functions": {path: list(map(str, each)) for path, each in traces.items()},
        "inputs": {} if graph.signatures or called else _specs({spec.name: spec for spec in graph.inputs}),
        "outputs": {} if graph.signatures or called else _specs({spec.name: spec for spec in graph.outputs}),
        "ops": dict(Counter(graph.library.ops() + [node.op for node in graph]).most_common()),
        "missing_ops": {
            op: {"nodes": users, "note": why_missing(op, graph.library)} for op, users in missing.items()
        },
        "will_run": not missing,
    }


def _used_nodes(graph: Graph, has_functions: bool) -> list[Node]:
    """Return what opening the model and calling its signatures can reach; with none, every node."""
    if not (graph.signatures or has_functions):
        return list(graph)
    model = graph.model
    opening = [*model.init_targets, *([model.saver.restore] if model.saver and model.weights else [])]
    used = graph.between([], opening)
    for each in graph.signatures.values():
        used += graph.between(tensor_names(each.inputs), [*tensor_names(each.outputs), *each.targets])
    return list(dict.fromkeys(used))


def _signature(signature: SignatureSpec) -> dict[str, Any]:
    return {
        "inputs": _specs(signature.inputs),
        "outputs": _specs(signature.outputs),
        "defaults": list(signature.defaults),
        "features": _specs(signature.features),
    }


def _specs(specs: Mapping[str, Spec | FeatureSpec]) -> dict[str, Any]:
    return {
        key: {"dtype": dtypes.name_of(spec.dtype), "shape": spec.shape, "text": str(spec), **_extras(spec)}
        for key, spec in specs.items()
    }


def _extras(spec: Spec | FeatureSpec) -> dict[str, Any]:
    if isinstance(spec, FeatureSpec):
        return {"required": spec.required}
    return {"kind": spec.kind} if isinstance(spec, CompositeSpec) else {"tensor": spec.name}


def _lines(report: dict[str, Any]) -> Iterator[Text]:
    writer = f", TensorFlow {report['tensorflow_version']}" if report["tensorflow_version"] else ""
    tags = f", tags {', '.join(report['tags'])}" if report["tags"] else ""
    yield _entry(report["kind"], f"producer {report['producer']}{writer}{tags}")
    yield _entry(
        "Graph", "{nodes:,} nodes, {library_functions:,} functions, {graph_bytes:,} bytes".format_map(report)
    )
    if report["weights"]:
        yield _entry("Weights", "{weights:,} tensors, {weight_bytes:,} bytes".format_map(report))
    yield from _section("Assets", report["assets"], _MOST_SHOWN)
    for name, signature in report["signatures"].items():
        rows = [
            f"{role[:-1]:8}{key}: {spec['text']}"
            + ", has a default" * (role == "inputs" and key in signature["defaults"])
            for role in ("inputs", "features", "outputs")
            for key, spec in signature[role].items()
        ]
        yield from _section(f"Signature {name}", rows)
    forms = [path + form for path, each in report["functions"].items() for form in each]
    yield from _section("Functions", [] if report["signatures"] else forms, _MOST_SHOWN)
    for title, role in (("Inputs", "inputs"), ("Likely outputs", "outputs")):
        yield from _section(
            title, [f"{key}: {spec['text']}" for key, spec in report[role].items()], _MOST_SHOWN
        )
    yield _entry("Ops", ", ".join(f"{op} {count}" for op, count in report["ops"].items()))
    lacking = [
        f"{op}, used by {each['nodes'][0]!r}. {each['note']}".rstrip()
        for op, each in report["missing_ops"].items()
    ]
    yield from _section("Will not run whatever needs these ops, which have no kernel", lacking)
    if report["will_run"]:
        yield _entry("Will run", "every op that it needs has a kernel")


def _entry(title: str, text: str) -> Text:
    return Text.assemble((f"{title}:", "bold"), f" {text}".rstrip())


def _section(title: str, rows: list[str], most: int | None = None) -> Iterator[Text]:
    if rows:
        yield _entry(title, "")
    yield from (Text(f"  {row}") for row in rows[:most])
    if most and len(rows) > most:
        yield Text(f"  and {len(rows) - most:,} more, which --json lists", "dim")
