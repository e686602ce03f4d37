"""What a script still has before it, read from its source. Ending it early leaves that unseen."""

import ast
from typing import Any, Dict, Iterator, List, Optional, Set, Tuple

from .rewriting import FUNCTIONS, HOOKS, LOOPS, called, last_line, mark_own_timers

Place = Tuple[str, int]

_TRAINS_OR_TIMES = {"fit", "train", "backward", "timeit"}
_TRIFLES = {"", "print", "format", "len", "close", "exit", "info", "time", "perf_counter", "round", "save", "dump"}
_CALLS_DEEP = 3


def work_ahead(
    trees: Dict[str, Any], stack: List[Place], loops: bool, seen: Set[Place]
) -> Tuple[Optional[Place], Optional[Place]]:
    """The first later statement that trains, is timed, or with `loops` has one; and the first that calls anything."""
    marked = {file: _marked(tree) for file, tree in trees.items()}
    functions = [node for tree in marked.values() for node in ast.walk(tree) if isinstance(node, FUNCTIONS)]
    names = set(_TRAINS_OR_TIMES)

    def works(node: Any) -> bool:
        inside = list(ast.walk(node))
        is_timed = any(getattr(inner, "id", "") == HOOKS for inner in inside)
        return is_timed or any((loops and isinstance(inner, LOOPS)) or called(inner) in names for inner in inside)

    for _ in range(_CALLS_DEEP):
        names.update([function.name for function in functions if works(function)])
    later = [(file, node) for file, line in stack for node in _after(marked[file], line)]
    later = [(file, node) for file, node in later if (file, node.lineno) not in seen]  # else each pass gets there
    calling = (place for place in later if any(called(inner) not in _TRIFLES for inner in ast.walk(place[1])))
    work, more = (next(((f, n.lineno) for f, n in some), None) for some in ((p for p in later if works(p[1])), calling))
    return work, more


def _marked(tree: Any) -> Any:
    copy = __import__("copy").deepcopy(tree)
    mark_own_timers(copy, str)
    return copy


def _after(tree: Any, line: int) -> Iterator[Any]:
    """In the same function, and after the loops round that line."""
    around = [node for node in ast.walk(tree) if isinstance(node, FUNCTIONS) and node.lineno <= line <= last_line(node)]
    todo: List[Any] = list((around[-1] if around else tree).body)
    while todo:
        node = todo.pop(0)
        if isinstance(node, (ast.ClassDef, *FUNCTIONS)):
            continue
        if node.lineno > line:
            yield node
        elif not isinstance(node, LOOPS) and any(line <= last_line(inner) for inner in getattr(node, "body", ())):
            todo[:0] = node.body


def over_variants(loop: Any, trees: Dict[str, Any]) -> bool:
    """Whether it goes over things that are written out, such as sizes or methods, and so does other work each time."""
    inside = list(ast.walk(loop.iter)) if hasattr(loop, "iter") and called(loop.iter) != "range" else []
    names = {node.id for node in inside if isinstance(node, ast.Name)}
    assignments = (node for tree in trees.values() for node in ast.walk(tree) if isinstance(node, ast.Assign))
    inside += (node.value for node in assignments if getattr(node.targets[0], "id", "") in names)
    return any(len(getattr(node, "elts", None) or getattr(node, "keys", ())) > 1 for node in inside)
