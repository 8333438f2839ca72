"""Data flow through the program's syntax tree, for the values that no hook can see.

NumPy reports an error without its operands, plain Python reports nothing, and a finite tensor does not say what made
it. This module follows assignments, calls and returns backwards from an expression. A variable's name is only used to
find its assignments, and none of the user's code is ever run.
"""

import ast
import builtins
import inspect
import linecache
import operator
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import islice
from types import FrameType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np
import torch

from surefoot.guard.evidence.frames import file_of, is_relay, is_traceable, local_names
from surefoot.guard.incidents import Origin

UNKNOWN: Any = object()
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_ARITHMETIC: dict[type, tuple[str, Callable[..., Any]]] = {
    ast.Add: ("add", operator.add),
    ast.Sub: ("sub", operator.sub),
    ast.Mult: ("mul", operator.mul),
    ast.Div: ("div", operator.truediv),
    ast.Pow: ("pow", operator.pow),
    ast.MatMult: ("matmul", operator.matmul),
    ast.USub: ("neg", operator.neg),
    ast.Invert: ("not", operator.invert),
}
_FILLERS = {"append", "appendleft", "extend", "insert", "add", "put", "push", "fill"}  # of lists, queues and arrays
_PURE = {"sum", "mean", "std", "var", "max", "min", "clip", "astype", "reshape", "norm", "dot"}  # NumPy's
_NUMBERS = (int, float, np.ndarray, np.generic)


class Source:
    """One parsed file, with an index of where each variable and attribute is given a value."""

    def __init__(self, file: str, text: str) -> None:
        self.file, self.tree = file, ast.parse(text)
        self.parents = {child: node for node in ast.walk(self.tree) for child in ast.iter_child_nodes(node)}
        # (function, variable) or (None, attribute) -> [(statement, the value, which item of it)]
        self.stores: dict[tuple[ast.AST | None, str], list[tuple[ast.AST, ast.AST, int | None]]] = {}
        self.lines: dict[int, list[Any]] = {}
        for node in self.parents:
            if isinstance(node, ast.expr | ast.AugAssign | ast.Assign):
                self.lines.setdefault(node.lineno, []).append(node)
            if isinstance(node, ast.Assign):
                for target in node.targets:
                    self._index(node, target, node.value)
            elif isinstance(node, ast.AnnAssign | ast.NamedExpr) and node.value:
                self._index(node, node.target, node.value)
            elif isinstance(node, ast.AugAssign):
                self._index(node, node.target, node)
            elif isinstance(node, ast.For | ast.comprehension):
                self._index(node.iter, node.target, node.iter)
            elif isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and _writes(node.func.attr):
                self._index(node, node.func.value, node)

    def _index(self, statement: ast.AST, target: ast.AST, value: ast.AST, item: int | None = None) -> None:
        if isinstance(target, ast.Tuple | ast.List):
            for position, part in enumerate(target.elts):
                self._index(statement, part, value, position)
        elif isinstance(target, ast.Subscript | ast.Starred):
            self._index(statement, target.value, value, item)
        elif isinstance(target, ast.Name):
            self.stores.setdefault((self.function_of(target), target.id), []).append((statement, value, item))
        elif isinstance(target, ast.Attribute):
            self.stores.setdefault((None, target.attr), []).append((statement, value, item))

    def enclosing(self, node: ast.AST, kinds: Any) -> Any:
        while node in self.parents:
            if isinstance(node := self.parents[node], kinds):
                break
        return node

    def function_of(self, node: ast.AST) -> Any:
        return self.enclosing(node, _FUNCTIONS)

    def parameters(self, function: Any) -> list[str]:
        return [part.arg for part in function.args.args] if isinstance(function, _FUNCTIONS) else []

    def is_method(self, function: Any) -> bool:
        return isinstance(self.parents.get(function), ast.ClassDef) and bool(self.parameters(function))


def _writes(method: str) -> bool:
    return method in _FILLERS or (method.endswith("_") and not method.startswith("_"))


@lru_cache(maxsize=48)
def _parse(file: str, text: str) -> Source | None:
    try:
        return Source(file, text) if text else None
    except (SyntaxError, ValueError):
        return None


def _source(file: str) -> Source | None:
    return _parse(file, "".join(linecache.getlines(file)))


@dataclass(eq=False)
class Scope:
    """One call of a function: running (it has a frame), or only read."""

    source: Source
    globals: dict[str, Any]
    names: dict[str, Any] = field(default_factory=dict)
    frame: FrameType | None = None
    call: "Term | None" = None


class Term(NamedTuple):
    """An expression in a scope; with `item`, that element of the tuple that it gives."""

    node: Any
    scope: Scope
    item: int | None = None

    def at(self, node: ast.AST, item: int | None = None) -> "Term":
        return Term(node, self.scope, item)

    @property
    def origin(self) -> Origin:
        return Origin(self.scope.source.file, self.node.lineno)


def running(frame: FrameType | None, hint: Callable[[Term], bool] = lambda term: False) -> Term | None:
    """The expression that a frame is evaluating. Python 3.10 knows only its line; there, `hint` picks it out."""
    if frame is None or not (source := _source(file_of(frame.f_code, frame.f_globals))):
        return None
    scope = Scope(source, frame.f_globals, local_names(frame), frame)
    if frame.f_code.co_name.endswith(("comp>", "genexpr>")) and frame.f_back:
        scope.names = {**local_names(frame.f_back), **scope.names}
    if positions := getattr(frame.f_code, "co_positions", None):
        _, end_line, _, end_column = span = next(islice(positions(), frame.f_lasti // 2, None))
        ending = [
            node
            for line in range(span[0] or 0, max((span[0] or 0) - 12, 0), -1)  # a chained call starts further up
            for node in source.lines.get(line, ())
            if (node.end_lineno, node.end_col_offset) == (end_line, end_column)
        ]
        exact = [node for node in ending if (node.lineno, node.col_offset) == (span[0], span[2])]
        if found := exact or [node for node in ending if isinstance(node, ast.Call)]:
            stored = isinstance(getattr(found[0], "ctx", None), ast.Store)
            return Term(source.enclosing(found[0], ast.stmt) if stored else found[0], scope)
    terms = [Term(node, scope) for node in source.lines.get(frame.f_lineno, ())]
    calls = [term for term in terms if isinstance(term.node, ast.Call | ast.BinOp | ast.AugAssign)]
    return next(filter(hint, calls), next(iter(calls or terms), None))


def returned_by(function: Any, item: int | None = None, call: Term | None = None) -> list[Term]:
    """What a function, a method or a module's forward returns; nothing unless it is traceable Python."""
    if isinstance(function, torch.nn.Module):
        function = function.forward
    owner = function.__self__ if isinstance(function, MethodType) else UNKNOWN
    function = function.__func__ if isinstance(function, MethodType) else function
    while "__wrapped__" in getattr(function, "__dict__", ()):
        function = function.__wrapped__
    if not isinstance(function, FunctionType) or not is_traceable((code := function.__code__).co_filename):
        return []
    if not (source := _source(file_of(code, function.__globals__))):
        return []
    scope = Scope(source, function.__globals__, call=call)
    if owner is not UNKNOWN and code.co_argcount:
        scope.names[code.co_varnames[0]] = owner
    for node in (node for node in source.parents if isinstance(node, _FUNCTIONS)):
        if code.co_firstlineno in [part.lineno for part in (node, *getattr(node, "decorator_list", ()))]:
            return _returns(node, scope, item)
    return []


def _returns(function: Any, scope: Scope, item: int | None) -> list[Term]:
    if isinstance(function, ast.Lambda):
        return [Term(function.body, scope, item)]
    exits = [node for node in ast.walk(function) if isinstance(node, ast.Return | ast.Yield) and node.value]
    return [Term(node.value, scope, item) for node in exits if scope.source.function_of(node) is function]


def evaluate(term: Term) -> Any:
    """The value of an expression, if look-ups and NumPy's arithmetic are enough to tell; otherwise UNKNOWN."""
    try:
        return _evaluate(term.node, term.scope)
    except Exception:  # whatever stops it, the value is simply not known
        return UNKNOWN


def _evaluate(node: ast.AST, scope: Scope) -> Any:
    def numbers(*nodes: ast.AST) -> list[Any]:
        values = [_evaluate(part, scope) for part in nodes]
        if not all(isinstance(value, _NUMBERS) for value in values):
            raise TypeError
        return values

    match node:
        case ast.Constant(value):
            return value
        case ast.Name(name):
            if name in scope.names:
                return scope.names[name]
            function = scope.source.function_of(node)
            local = name in scope.source.parameters(function) or (function, name) in scope.source.stores
            if local and function is not scope.source.tree:
                raise LookupError
            return scope.globals[name] if name in scope.globals else getattr(builtins, name)
        case ast.Attribute(value, name):
            return _attribute(_evaluate(value, scope), name)
        case ast.Tuple(parts):
            return tuple(_evaluate(part, scope) for part in parts)
        case ast.Slice(lower, upper, step):
            return slice(*(part and _evaluate(part, scope) for part in (lower, upper, step)))
        case ast.Subscript(value, index) if type(whole := _evaluate(value, scope)) in (np.ndarray, list, tuple, dict):
            return whole[_evaluate(index, scope)]
        case ast.UnaryOp(op, operand):
            return _ARITHMETIC[type(op)][1](*numbers(operand))
        case ast.BinOp(left, op, right):
            return _ARITHMETIC[type(op)][1](*numbers(left, right))
        case ast.Call(func, args, keywords):
            function = _evaluate(func, scope)
            of_numpy = isinstance(getattr(function, "__self__", None), np.ndarray)
            of_numpy = of_numpy or str(getattr(function, "__module__", "")).startswith("numpy")
            pure = isinstance(function, np.ufunc) and len(args) == function.nin
            if function in (float, abs, max, min) or pure or (of_numpy and function.__name__ in _PURE):
                values = [part.value if isinstance(part, ast.Constant) else numbers(part)[0] for part in args]
                options = {str(word.arg): _evaluate(word.value, scope) for word in keywords if word.arg != "out"}
                return function(*values, **options)
    raise LookupError


def _attribute(owner: Any, name: str) -> Any:
    if isinstance(owner, np.ndarray | np.generic):
        return getattr(owner, name)
    if isinstance(owner, torch.nn.Module):
        for table in (owner._modules, owner._parameters, owner._buffers):
            if name in table:
                return table[name]
    found = inspect.getattr_static(owner, name)  # never runs a property
    unbound = not isinstance(owner, ModuleType | type) and name not in getattr(owner, "__dict__", ())
    return MethodType(found, owner) if unbound and callable(found) and hasattr(found, "__get__") else found


def spelling(term: Term) -> str:
    """The operator that an expression applies, as torch or NumPy calls it; empty for the user's own functions."""
    node = term.node
    if isinstance(node, ast.BinOp | ast.AugAssign | ast.UnaryOp):
        return _ARITHMETIC.get(type(node.op), ("",))[0]
    if not isinstance(node, ast.Call) or _callee_returns(term):
        return ""
    function = evaluate(term.at(node.func))
    if isinstance(function, torch.nn.Sequential) and len(function):
        function = function[-1]
    if isinstance(function, torch.nn.Module):
        return type(function).__name__.lower()
    name = getattr(function, "__name__", None) or getattr(node.func, "attr", "")
    return str(name).strip("_")


def operands(term: Term) -> list[Term]:
    """What an operator is applied to, with a method's receiver first."""
    node = term.node
    if isinstance(node, ast.Call):
        parts = [*node.args, *(word.value for word in node.keywords)]
        if isinstance(node.func, ast.Attribute):
            receiver, function = evaluate(term.at(node.func.value)), evaluate(term.at(node.func))
            if not isinstance(receiver, ModuleType) and not isinstance(function, torch.nn.Module):
                parts.insert(0, node.func.value)
    elif isinstance(node, ast.IfExp):
        parts = [node.body, node.orelse]
    elif isinstance(node, ast.Subscript | ast.Assign):
        parts = [node.value]
    elif isinstance(node, ast.Compare | ast.Lambda):
        parts = []
    else:
        parts = [part for part in ast.iter_child_nodes(node) if isinstance(part, ast.expr)]
    return [term.at(part) for part in parts]


def upstream(terms: list[Term], limit: int = 400, nearest: bool = False) -> Iterator[Term]:
    """These expressions and those they were computed from, closest first.

    With `nearest`, a variable leads only to the assignment just above its use, not to all of them.
    """
    queue = deque(terms)
    seen: set[tuple[ast.AST, int | None]] = set()
    while queue and len(seen) < limit:
        term = queue.popleft()
        if (term.node, term.item) not in seen:
            seen.add((term.node, term.item))
            yield term
            queue.extend(_inputs(term, nearest))


def _inputs(term: Term, nearest: bool) -> list[Term]:
    node, source = term.node, term.scope.source
    record = isinstance(node, ast.Tuple) or (isinstance(node, ast.List) and len(node.elts) > 1)
    if record and term.item is not None and term.item < len(node.elts):
        return [term.at(node.elts[term.item])]
    if isinstance(node, ast.Name):
        return _assigned(term, nearest)
    if isinstance(node, ast.Attribute):
        owner = evaluate(term.at(node.value))
        if isinstance(owner, ModuleType):
            return []
        if isinstance(found := evaluate(term), property):
            return returned_by(MethodType(found.fget, owner)) if found.fget else []
        stores = source.stores.get((None, node.attr), [])
        return [_stored(term, value, item, owner) for _, value, item in stores] or [term.at(node.value)]
    if returns := _callee_returns(term):
        return returns
    # Containers and conversions keep a record's layout: the third of `zip(*rows)` is the third of each row.
    keeps_layout = not isinstance(node, ast.BinOp | ast.AugAssign)
    return [part._replace(item=term.item if keeps_layout else None) for part in operands(term)]


def _stored(term: Term, value: ast.AST, item: int | None, owner: Any = UNKNOWN) -> Term:
    scope, source = term.scope, term.scope.source
    function = source.function_of(value)
    if function is not source.function_of(term.node):
        known = owner is not UNKNOWN and source.is_method(function)
        scope = Scope(source, scope.globals, {source.parameters(function)[0]: owner} if known else {})
    return Term(value, scope, term.item if item is None else item)


def _assigned(term: Term, nearest: bool) -> list[Term]:
    node, source = term.node, term.scope.source
    function = innermost = source.function_of(node)
    while (function, node.id) not in source.stores and node.id not in source.parameters(function):
        if function is source.tree:
            return []
        function = source.function_of(function)
    stores: list[Any] = source.stores.get((function, node.id), [])
    above = sorted((store for store in stores if store[0].end_lineno < node.lineno), key=lambda s: -s[0].lineno)
    given = _given(term, function) if node.id in source.parameters(function) else []
    if nearest and function is innermost:
        stores, given = (above[:1], []) if above else ([] if given else stores, given)
    else:
        stores = above + [store for store in stores if store not in above]
    return [_stored(term, value, item) for _, value, item in stores] + given


def _given(term: Term, function: Any) -> list[Term]:
    """The arguments passed for a parameter: by the known caller, or else by any call in the same file."""
    scope, source, name = term.scope, term.scope.source, term.node.id
    if scope.call is None and scope.frame is not None:
        frame = scope.frame.f_back
        while frame is not None and is_relay(frame.f_code.co_filename):
            frame = frame.f_back
        scope.call = running(frame)
    if scope.call is not None:
        calls = [scope.call]
    else:
        anywhere = Scope(source, scope.globals)
        calls = [Term(node, anywhere) for node in source.parents if _may_call(node, function, source)]
    position = source.parameters(function).index(name) - source.is_method(function)
    found = []
    for call in calls:
        if isinstance(call.node, ast.Call):
            found += [call.at(word.value, term.item) for word in call.node.keywords if word.arg == name]
            found += [call.at(call.node.args[position], term.item)] if 0 <= position < len(call.node.args) else []
    return found


def _may_call(node: ast.AST, function: Any, source: Source) -> bool:
    if not isinstance(node, ast.Call):
        return False
    named = source.parents[function] if getattr(function, "name", "") == "__init__" else function
    return getattr(named, "name", None) == (getattr(node.func, "attr", "") or getattr(node.func, "id", ""))


def _callee_returns(term: Term) -> list[Term]:
    if not isinstance(term.node, ast.Call):
        return []
    return returned_by(evaluate(term.at(term.node.func)), term.item, term)
