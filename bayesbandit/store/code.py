"""What a function's own code does, in two forms that do not depend on the release of Python.

The syntax tree is the same in every release, but needs the source. Bytecode is always there, and is brought
to one form here: one name for each operation, and the smallest graph with the same paths. Either form sees
every change to the code, so one that agrees is enough.
"""

import __future__

import ast
import dis
import hashlib
import inspect
import linecache
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import pairwise
from types import CodeType
from typing import Any

type Operation = tuple[str, Any]

_IDLE = {"RESUME", "NOP", "EXTENDED_ARG", "PUSH_NULL", "TO_BOOL", "NOT_TAKEN", "COPY_FREE_VARS", "MAKE_CELL"}
_IDLE |= {"END_FOR", "POP_ITER", "GET_ITER"}
_JUMPS = {"JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT"}
# Python 3.14 tests whether `any`, `all` or `tuple` is the built-in one, and if so skips the plain call.
_SHORTCUT = ["COPY", "LOAD_COMMON_CONSTANT", "IS_OP"]
_ENDS = {"RETURN_VALUE", "RAISE_VARARGS", "RERAISE"}
_OPPOSITES = {"POP_JUMP_IF_TRUE": "POP_JUMP_IF_FALSE", "POP_JUMP_IF_NOT_NONE": "POP_JUMP_IF_NONE"}
# Releases differ in whether a handler covers these, which can hardly fail.
_SAFE = {"LOAD_CONST", "LOAD_FAST", "STORE_FAST", "POP_TOP", "SWAP", "COPY", "RETURN_VALUE", "BUILD_TUPLE"}
_SAFE |= {
    "BUILD_SLICE",
    "BUILD_LIST",
    "RETURN_GENERATOR",
    "POP_EXCEPT",
    "POP_JUMP_IF_NONE",
    "POP_JUMP_IF_FALSE",
}
_LOADS = {"LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF", "LOAD_FROM_DICT_OR_GLOBALS", "LOAD_FROM_DICT_OR_DEREF"}
_STARRED = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS
_SIGNATURE = _STARRED | inspect.CO_GENERATOR | inspect.CO_COROUTINE
_UNREAD_FIELDS = {"annotation", "returns", "type_comment", "type_params", "kind", "ctx"}


@dataclass
class _Instruction:
    name: str
    value: Any
    offset: int
    effect: int  # On the depth of the stack.
    jumps: bool = False
    keys: list[Any] = field(default_factory=list)  # Of dictionaries whose next value starts here.


def _hashed(content: Any) -> str:
    return hashlib.sha256(ascii(content).encode()).hexdigest()[:32]


def _instructions(code: CodeType) -> list[_Instruction]:
    """With those that join two loads or stores taken apart, and constant keys put before their values."""
    found: list[_Instruction] = []
    for step in dis.get_instructions(code):
        name, value = step.opname, step.argval
        if fast := re.findall(r"(?:LOAD|STORE)_FAST(?:_AND_CLEAR)?|LOAD_CLOSURE", name):
            for each, local in zip(fast, value if len(fast) > 1 else [value], strict=True):
                each = each.replace("CLOSURE", "FAST")
                found.append(_Instruction(each, local, step.offset, 1 if "LOAD" in each else -1))
            continue
        if name == "KW_NAMES":
            value = code.co_consts[step.arg or 0]
        elif name in ("BINARY_OP", "LOAD_COMMON_CONSTANT", "CALL_INTRINSIC_1", "CALL_INTRINSIC_2"):
            value = step.argrepr
        elif name in ("FORMAT_VALUE", "CONVERT_VALUE"):
            value = step.arg
        elif name == "POP_TOP" and found and found[-1].name == "END_FOR" and found[-1].effect == -1:
            name = "POP_ITER"
        elif name == "POP_JUMP_IF_FALSE" and [x.name for x in found[-3:]] == _SHORTCUT:
            del found[-3:]
            name = "JUMP_FORWARD"
        effect = dis.stack_effect(step.opcode, step.arg, jump=False)
        found.append(_Instruction(name, value, step.offset, effect, step.opcode in dis.hasjrel))
        if name == "BUILD_CONST_KEY_MAP":
            _interleave(found)
    return found


def _interleave(found: list[_Instruction]) -> None:
    """Rewrite a last BUILD_CONST_KEY_MAP as BUILD_MAP, unless its values branch."""
    keys, depth = found[-2].value, 0
    starts: list[_Instruction] = []
    for step in reversed(found[:-2]):
        if step.jumps:
            return
        if (depth := depth + step.effect) > len(starts):
            starts.append(step)
        if len(starts) == len(keys):
            for key, start in zip(reversed(keys), starts, strict=True):
                start.keys.insert(0, key)
            found[-2].name, found[-1].name = "NOP", "BUILD_MAP"
            return


def _constant(value: Any) -> list[Operation]:
    """As the operations that would build it, since later releases fold more of those."""
    if isinstance(value, slice):
        ends = [value.start, value.stop, value.step][: 2 + (value.step is not None)]
        return [*(x for end in ends for x in _constant(end)), ("BUILD_SLICE", len(ends))]
    if isinstance(value, tuple):
        return [*(x for item in value for x in _constant(item)), ("BUILD_TUPLE", len(value))]
    if isinstance(value, frozenset):
        return [("LOAD_CONST", str(sorted(map(ascii, value))))]
    return [("LOAD_CONST", compiled_digest(value) if isinstance(value, CodeType) else ascii(value))]


def _operations(name: str, value: Any, before: str) -> list[Operation]:
    match name:
        case "LOAD_CONST" | "LOAD_SMALL_INT" | "KW_NAMES":
            return _constant(value)
        case "RETURN_CONST":
            return [*_constant(value), ("RETURN_VALUE", None)]
        case "CALL" if before == "KW_NAMES":
            return [("CALL_KW", value)]
        case "BINARY_SUBSCR":
            return [("BINARY_OP", "[]")]
        case "BINARY_SLICE":
            return [("BUILD_SLICE", 2), ("BINARY_OP", "[]")]
        case "STORE_SLICE":
            return [("BUILD_SLICE", 2), ("STORE_SUBSCR", None)]
        case "MAKE_FUNCTION":
            return [(name, None), *(("SET_FUNCTION_ATTRIBUTE", x) for x in (8, 4, 2, 1) if x & (value or 0))]
        case "FORMAT_VALUE":
            conversion: list[Operation] = [("CONVERT_VALUE", value & 3)] if value & 3 else []
            return [*conversion, ("FORMAT_WITH_SPEC" if value & 4 else "FORMAT_SIMPLE", None)]
        case "LOAD_ASSERTION_ERROR":
            return [("LOAD_COMMON_CONSTANT", "AssertionError")]
        case "YIELD_VALUE" | "CALL_FUNCTION_EX":
            return [(name, None)]
    return [] if name in _IDLE else [(name, value)]


@lru_cache(maxsize=4096)
def compiled_digest(code: CodeType) -> str:
    count = code.co_argcount + code.co_kwonlyargcount + (code.co_flags & _STARRED).bit_count()
    arguments = code.co_varnames[:count]
    numbered = {x: i for i, x in enumerate(x for x in code.co_varnames[count:] if x not in code.co_cellvars)}
    handlers = dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]
    nodes: list[tuple[Operation | None, list[Any]]] = []  # With successors: a node's number, or [an offset].
    first: dict[int, int] = {}
    before = ""
    for step in _instructions(code):
        first.setdefault(step.offset, len(nodes))
        value = numbered.get(step.value, step.value) if "_FAST" in step.name else step.value
        own = _operations(_OPPOSITES.get(step.name, step.name), None if step.jumps else value, before)
        for operation in [*(x for key in step.keys for x in _constant(key)), *own]:
            onward: list[Any] = [] if operation[0] in _ENDS or operation[0] in _JUMPS else [len(nodes) + 1]
            if step.jumps:
                onward.insert(0 if step.name in _OPPOSITES else 1, [step.value])
            if operation[0] not in _SAFE and operation[0] not in _JUMPS:
                onward += [[x.target] for x in handlers if x.start <= step.offset < x.end]
            nodes.append((None if operation[0] in _JUMPS else operation, onward))
        before = step.name

    def reached(target: Any) -> int:
        for _ in nodes:  # Bounded, since `while True: pass` only jumps.
            target = first[target[0]] if isinstance(target, list) else target
            if target >= len(nodes) or nodes[target][0] is not None:
                break
            target = nodes[target][1][0]
        return min(first[target[0]] if isinstance(target, list) else target, len(nodes) - 1)

    graph = _smallest([label for label, _ in nodes], [list(map(reached, x)) for _, x in nodes], reached(0))
    return _hashed((arguments, code.co_posonlyargcount, code.co_argcount, code.co_flags & _SIGNATURE, graph))


def _smallest(labels: list[Any], successors: list[list[int]], start: int) -> list[Any]:
    """Moore's minimisation, which undoes a compiler's copying and ordering of blocks."""
    classes, count = labels, 0
    while count < (count := len(set(classes))):
        numbers: dict[Any, int] = {}
        classes = [
            numbers.setdefault((own, *(classes[x] for x in onward)), len(numbers))
            for own, onward in zip(classes, successors, strict=True)
        ]
    order, places = [start], {classes[start]: 0}
    for node in order:
        for successor in successors[node]:
            if classes[successor] not in places:
                places[classes[successor]] = len(order)
                order.append(successor)
    return [(labels[node], [places[classes[x]] for x in successors[node]]) for node in order]


def nested(code: CodeType) -> Iterator[CodeType]:
    """`code`, and that of all that it defines."""
    yield code
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from nested(inner)


def source_digest(code: CodeType) -> str | None:
    """None unless its file, or its notebook's cell, still compiles to this very code."""
    linecache.checkcache(code.co_filename)
    flags = code.co_flags & __future__.annotations.compiler_flag
    definitions, twins = _parsed("".join(linecache.getlines(code.co_filename)), flags)
    place = code.co_name, code.co_firstlineno
    for twin in twins.get(place, ()):
        if compiled_digest(twin) == compiled_digest(code):
            found, spans = definitions.get(place, []), set(twin.co_positions())
            if len(found) > 1:  # Lambdas on one line.
                found = [x for x in found if _span(x.body) in spans]
            return _hashed(_syntax([found[0].args, found[0].body])) if len(found) == 1 else None
    return None


def _span(node: Any) -> tuple[Any, ...]:
    return tuple(getattr(node, x, None) for x in ("lineno", "end_lineno", "col_offset", "end_col_offset"))


@lru_cache(maxsize=32)
def _parsed(text: str, flags: int) -> tuple[dict[Any, list[Any]], dict[Any, list[CodeType]]]:
    """A file's definitions and their code, by name and first line."""
    definitions: dict[Any, list[Any]] = {}
    twins: dict[Any, list[CodeType]] = {}
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(text)
            module = compile(tree, "", "exec", flags | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
    except (SyntaxError, ValueError):
        return definitions, twins
    for code in nested(module):
        twins.setdefault((code.co_name, code.co_firstlineno), []).append(code)
    for node in ast.walk(tree):
        if isinstance(node, ast.Lambda):
            definitions.setdefault(("<lambda>", node.lineno), []).append(node)
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            definitions.setdefault((node.name, [*node.decorator_list, node][0].lineno), []).append(node)
    return definitions, twins


def _syntax(node: Any) -> Any:
    """Less docstrings and annotations, and the empty fields that later releases add."""
    if isinstance(node, list):
        return [
            _syntax(x) for x in node if not (isinstance(x, ast.Expr) and isinstance(x.value, ast.Constant))
        ]
    if not isinstance(node, ast.AST):
        return node
    fields = [(name, x) for name, x in ast.iter_fields(node) if name not in _UNREAD_FIELDS]
    return type(node).__name__, sorted((name, _syntax(x)) for name, x in fields if x is not None and x != [])


@dataclass
class Uses:
    """What code takes from outside itself."""

    names: dict[str, set[str | None]]  # With the attributes read from each; None where it is used whole.
    imports: set[str]


@lru_cache(maxsize=4096)
def uses(code: CodeType) -> Uses:
    found = Uses({}, set())
    for each in nested(code):
        steps = [step for step in _instructions(each) if step.name not in _IDLE]
        for place, (step, after) in enumerate(pairwise(steps)):
            if step.name in _LOADS:
                attribute = after.value if after.name == "LOAD_ATTR" else None
                found.names.setdefault(step.value, set()).add(attribute)
            elif step.name == "IMPORT_NAME":
                module, members = "." * steps[place - 2].value + step.value, steps[place - 1].value or ()
                found.imports |= {module, *(f"{module}{'.' * bool(step.value)}{x}" for x in members)}
    if found.names.keys() & {"globals", "eval", "exec"}:  # Then its text may name globals too.
        texts = (x for each in nested(code) for x in each.co_consts if isinstance(x, str))
        found.names |= {word: {None} for text in texts for word in re.findall(r"\w+", text)}
    return found
