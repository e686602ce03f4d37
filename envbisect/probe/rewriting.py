"""Puts calls to the probe into a script's syntax tree. The file stays as it is, and so do its line numbers."""

import ast
from typing import Any, Callable, Iterator, List, Optional, Set

HOOKS = "__envbisect__"  # among the builtins
LOOPS = (ast.For, ast.AsyncFor, ast.While)
FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)

_DECLARATIONS = (ast.Import, ast.ImportFrom, ast.ClassDef, *FUNCTIONS)
_SETTINGS = {"os", "sys", "warnings", "logging", "matplotlib", "mpl", "print", "Path", "pathlib", "str", "__import__"}
_CLOCKS = {"time", "perf_counter", "monotonic", "process_time", "default_timer", "timer", "now", "utcnow"}


def last_line(node: Any) -> int:
    return max(getattr(inner, "end_lineno", None) or getattr(inner, "lineno", 0) for inner in ast.walk(node))


def loop_round(tree: Any, line: int) -> Optional[Any]:
    """The innermost one."""
    loops = [node for node in ast.walk(tree) if isinstance(node, LOOPS) and node.lineno <= line <= last_line(node)]
    return max(loops, key=lambda loop: loop.lineno, default=None)


def called(node: Any) -> str:
    return str(getattr(node.func, "attr", None) or getattr(node.func, "id", "")) if isinstance(node, ast.Call) else ""


def statement(source: str, beside: Any) -> Any:
    made = ast.parse(source).body[0]
    nodes: List[Any] = [node for node in ast.walk(made) if hasattr(node, "lineno")]  # the others are shared
    for node in nodes:
        node.lineno = node.end_lineno = beside.lineno
        node.col_offset = node.end_col_offset = 0
    return made


def _blocks(node: Any) -> Iterator[List[Any]]:
    for inner in ast.walk(node):
        for name in ("body", "orelse", "finalbody"):
            if isinstance(getattr(inner, name, None), list):
                yield getattr(inner, name)


def with_passes(tree: Any, loop: Any) -> None:
    """A pass goes from the top of the body to the next, so it includes fetching an item."""
    block = next(block for block in _blocks(tree) if loop in block)
    block.insert(block.index(loop), statement(HOOKS + ".enter_loop()", loop))
    for part in (loop.body, loop.orelse):
        part.insert(0, statement(HOOKS + ".next_pass()", loop))


def with_a_way_out(tree: Any, place: str, line: int) -> None:
    """Of the loop that begins at that line, or else of the call that is made there."""
    for block in list(_blocks(tree)):
        for index, node in enumerate(block):
            if isinstance(node, LOOPS) and node.lineno == line:
                node.body.insert(0, statement(f"if {HOOKS}.leaves({place!r}): break", node))
                block.insert(index, statement(f"{HOOKS}.arrives({place!r})", node))
                return
            if not hasattr(node, "body") and node.lineno <= line <= last_line(node):
                block[index] = statement(f"with {HOOKS}.leavable(): pass", node)
                block[index].body = [node]
                return


def head_length(statements: List[Any]) -> int:
    """Of the imports and definitions at the top, with whatever only prepares for them."""
    length = 0
    for index, node in enumerate(statements):
        if not _is_light(node):
            return length
        length = index + 1 if any(isinstance(inner, _DECLARATIONS) for inner in ast.walk(node)) else length
    return length if length < len(statements) else 0


def _is_light(node: Any) -> bool:
    if isinstance(node, _DECLARATIONS):
        return True
    if isinstance(node, ast.Call):
        root: Any = node
        while isinstance(root, (ast.Call, ast.Attribute, ast.Subscript)):
            root = root.func if isinstance(root, ast.Call) else root.value
        if getattr(root, "id", "") not in _SETTINGS:
            return False
    return not isinstance(node, (ast.comprehension, *LOOPS)) and all(map(_is_light, ast.iter_child_nodes(node)))


def timed(statements: List[Any], place: Callable[[int], str]) -> Any:
    """As one part of the step, which is named for its first line."""
    part = statement(f"with {HOOKS}.part({place(statements[0].lineno)!r}): pass", statements[0])
    part.body = statements
    return part


def show_values(tree: Any, name: str) -> None:
    """Of its bare expressions, as a prompt would."""
    statements = tree.body if ast.get_docstring(tree) is None else tree.body[1:]
    for node in (node for node in statements if isinstance(node, ast.Expr)):
        is_last = node is tree.body[-1]
        _show(node, name if is_last else f"{name}:{node.lineno}", is_last)


def _show(expression: Any, name: str, is_last: bool) -> None:
    call = statement(f"{HOOKS}.show({name!r}, None, {is_last})", expression).value
    if getattr(getattr(getattr(expression.value, "func", None), "value", None), "id", "") != HOOKS:
        call.args[1], expression.value = expression.value, call


def mark_own_timers(tree: Any, place: Callable[[int], str]) -> None:
    """What lies between `start = time.time()` and the reading that `start` is taken from, and any call of timeit."""
    differences = {
        ("" if _is_clock(node.left) else getattr(node.left, "id", None), node.right.id)
        for node in ast.walk(tree)
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Sub) and isinstance(node.right, ast.Name)
    }

    def marked(block: List[Any]) -> List[Any]:
        for first, node in enumerate(block):
            if not hasattr(node, "body") and any(map(_is_timeit, ast.walk(node))):
                return [*block[:first], timed([node], place), *marked(block[first + 1 :])]
            start = _reading(node)
            readers = {left for left, right in differences if right == start}
            for last in range(first + 1, len(block)) if readers else ():
                if _ends_timer(block[last], start, readers):
                    last += hasattr(block[last], "body")  # such as a loop that prints the time so far
                    inside = marked(block[first + 1 : last])
                    return [*block[: first + 1], *([timed(inside, place)] if inside else []), *marked(block[last:])]
        return block

    for block in list(_blocks(tree)):
        block[:] = marked(block)


def mark_readings(tree: Any, place: Callable[[int], str]) -> bool:
    """For timers of any other style: each reading of a clock ends a part. Whether there is one."""
    readings: List[Any] = list(filter(_is_clock, ast.walk(tree)))
    for node in readings:
        told = statement(f"{HOOKS}.read({place(node.lineno)!r}) or None", node).value
        node.func, told.values[1] = told, node.func
    return bool(readings)


def pacing_line(tree: Any) -> int:
    """Of a loop that the clock ends, or 0."""
    for loop in (node for node in ast.walk(tree) if isinstance(node, LOOPS)):
        inside = list(ast.walk(loop))
        timed = (node for node in inside if isinstance(node, ast.Assign) and any(map(_is_clock, ast.walk(node))))
        names = {getattr(node.targets[0], "id", "") for node in timed}
        ends = [node for node in inside if isinstance(node, ast.If) and isinstance(node.body[-1], ast.Break)]
        tests = (inner for node in (loop, *ends) if hasattr(node, "test") for inner in ast.walk(node.test))
        if any(_is_clock(node) or getattr(node, "id", None) in names for node in tests):
            return loop.lineno
    return 0


def _is_clock(node: Any) -> bool:
    return called(node).replace("_ns", "") in _CLOCKS and not node.args


def _is_timeit(node: Any) -> bool:
    owner = getattr(getattr(node, "func", None), "value", None)
    is_repeat = called(node) == "repeat" and (getattr(owner, "id", "") == "timeit" or called(owner) == "Timer")
    return is_repeat or (called(node) == "timeit" and getattr(owner, "id", "") != HOOKS)


def _reading(node: Any) -> str:
    """The name that a statement gives to the time."""
    return str(getattr(node.targets[0], "id", "")) if isinstance(node, ast.Assign) and _is_clock(node.value) else ""


def _ends_timer(node: Any, start: str, readers: Set[Any]) -> bool:
    if _reading(node):
        return _reading(node) in readers
    differences = (inner for inner in ast.walk(node) if isinstance(inner, ast.BinOp) and _is_clock(inner.left))
    return any(getattr(difference.right, "id", None) == start for difference in differences)


def length_of(loop: Any, frame: Any) -> int:
    """Of a `for` loop that the frame is in, where that can be had without doing any of its work again. Else 0."""
    node = getattr(loop, "iter", None)
    while called(node) in ("enumerate", "zip", "reversed", "tqdm") and node.args:  # type: ignore[union-attr]
        node = node.args[0]  # type: ignore[union-attr]
    calls = (inner for inner in ast.walk(node) if isinstance(inner, ast.Call)) if node else None
    if calls is None or any(called(call) not in ("range", "trange", "len", "size") for call in calls):
        return 0
    try:
        code = compile(ast.Expression(node), "<length>", "eval")  # type: ignore[arg-type]
        return len(eval(code, dict(frame.f_globals, trange=range), dict(frame.f_locals, trange=range)))
    except Exception:  # such as a generator
        return 0
