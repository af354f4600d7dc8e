"""`tdref.source`: takes one function or class out of a file, without running the rest of it.

Importing a training script would start training, and a nested function cannot be imported at all.
So this module parses the file, and lists the outside names that the definition reads. It looks
each one up in the enclosing scopes, as Python would. If the name comes from an import, a
definition or a constant, that statement is selected too, and its own names are looked up in turn.
Any other name must be given by the caller. Then only the selected statements are run.

On the command line, a variable that is not given, such as `config`, becomes a parameter of the
function instead, which `tdref.check` fills like any other.
"""

import __future__

import ast
import builtins
import copy
import dis
import functools
import inspect
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from os import PathLike
from pathlib import Path
from types import CodeType
from typing import Any

from tdref.oracle.check.files import (
    Definition,
    find_definition,
    import_paths_for,
    new_module,
    nodes_in_scope,
    parse,
)
from tdref.oracle.check.subject import UserFunction

_Import = ast.Import | ast.ImportFrom
_Assignment = ast.Assign | ast.AnnAssign
# For one scope: each name, with every node that gives it a value, in the order of the file.
_Bindings = dict[str, list[ast.stmt | ast.Name | ast.arg]]

# What a constant may be made of. Lists and dictionaries are left out, since other code in the
# file may change their contents.
_CONSTANT_SYNTAX = (
    ast.Constant,
    ast.Tuple,
    ast.Name,
    ast.Load,
    ast.UnaryOp,
    ast.BinOp,
    ast.unaryop,
    ast.operator,
)


def source(file: str | PathLike[str], name: str, /, **given: object) -> UserFunction:
    """A function or class from any depth of a Python file or notebook, without running the rest.

    It gets those of the file's imports, functions, classes and plain constants that it uses.

    Args:
        file: A .py or .ipynb file.
        name: Where it is defined, such as "make_train._calculate_gae" or "Agent.advantages".
        **given: A value for each other name that it uses, such as `config`. If the name is one of
            its own parameters, such as `self`, later calls leave that parameter out.

    Returns:
        The function or class.

    Raises:
        TypeError: If a name is missing, or is given and not used.
    """
    return _take(Path(file), name, given, variables_as_parameters=False)


def source_with_free_variables(path: Path, name: str, given: Mapping[str, object]) -> UserFunction:
    """Like `source`, but each variable that is not given becomes a keyword parameter."""
    return _take(path, name, given, variables_as_parameters=True)


def _take(
    path: Path, name: str, given: Mapping[str, object], variables_as_parameters: bool
) -> UserFunction:
    tree, filename = parse(path)
    enclosing, definition = find_definition(tree, name, path)
    # A method cannot see the names in the body of its class.
    scopes = [_bindings(scope) for scope in enclosing if not isinstance(scope, ast.ClassDef)]

    selection = _StatementSelection(scopes, filename, given)
    selection.add(definition, depth=len(scopes) - 1)
    if selection.missing and not (variables_as_parameters and selection.can_run_for_each_call()):
        raise TypeError(_missing_names_message(name, selection.missing))
    module = new_module(path)

    def define(variables: Mapping[str, object]) -> UserFunction:
        # `variables` may be JAX tracers, which must not stay in the module after a call.
        namespace = vars(module).copy() if variables else vars(module)
        function = selection.run(namespace, name, variables)[definition.name]
        return function.__func__ if isinstance(function, staticmethod | classmethod) else function

    with import_paths_for(path):
        function = _taking_variables(define, selection.missing, name)

    parameters = {key: value for key, value in given.items() if key not in selection.names_read}
    if not parameters:
        return function
    signature = inspect.signature(function)
    if unused := parameters.keys() - signature.parameters:
        raise TypeError(
            f"{name} does not use {', '.join(sorted(unused))}. Check the spelling, or leave it out."
        )
    remaining = [each for each in signature.parameters.values() if each.name not in parameters]
    bound = _PartialByName(function, **parameters)
    vars(bound).update(
        __name__=definition.name, __signature__=signature.replace(parameters=remaining)
    )
    return bound


def _taking_variables(
    define: Callable[[Mapping[str, object]], UserFunction], variables: set[str], name: str
) -> UserFunction:
    """The function that `define` makes, with a keyword parameter for each of `variables`."""
    try:
        template = define({})
    except NameError:
        if not variables:
            raise
        # A decorator or a default value needs one of them already.
        raise TypeError(_missing_names_message(name, variables)) from None
    if not variables:
        return template

    # It is defined again for each call, since `jit` and `scan` would keep the variables' first
    # values for as long as they see the same function.
    @functools.wraps(template, updated=())
    def function(*args: object, **kwargs: object) -> object:
        values = {variable: kwargs.pop(variable) for variable in variables}
        return define(values)(*args, **kwargs)

    own = inspect.signature(template).parameters.values()
    added = [inspect.Parameter(each, inspect.Parameter.KEYWORD_ONLY) for each in sorted(variables)]
    in_order = sorted([*own, *added], key=lambda parameter: parameter.kind)
    vars(function)["__signature__"] = inspect.Signature(in_order)
    return function


class _PartialByName(functools.partial[Any]):
    """Like `partial` with keywords, but positional arguments skip the bound parameters."""

    def __call__(self, /, *args: object, **kwargs: object) -> object:
        positional, keywords = list(args), self.keywords | kwargs
        for index, parameter in enumerate(inspect.signature(self.func).parameters.values()):
            if parameter.name not in self.keywords:
                continue
            is_passed_over = parameter.kind is parameter.POSITIONAL_OR_KEYWORD and index < len(
                positional
            )
            if is_passed_over or parameter.kind is parameter.POSITIONAL_ONLY:
                positional.insert(index, keywords.pop(parameter.name))
        return self.func(*positional, **keywords)


class _StatementSelection:
    """The statements that a definition needs, from each scope around it. Depth 0 is the module."""

    def __init__(self, scopes: list[_Bindings], filename: str, given: Mapping[str, object]) -> None:
        self.scopes = scopes
        self.filename = filename
        self.given = given
        self.statements: list[list[ast.stmt]] = [[] for _ in scopes]
        self.names_read: set[str] = set()
        self.missing: set[str] = set()  # The caller must give these.
        self.expected_from_imports: set[str] = set()
        self._compiled: dict[ast.stmt, CodeType] = {}
        for nodes in scopes[0].values():
            for node in nodes:
                if isinstance(node, _Import) and _must_always_run(node):
                    self.add(node, depth=0)

    def add(self, statement: ast.stmt, depth: int) -> None:
        """Select a statement, and the statements that define the names that it reads."""
        if statement not in self.statements[depth]:
            self.statements[depth].append(statement)
            for name in _outside_names(self._compile(statement)):
                self._add_definition_of(name, depth)

    def _add_definition_of(self, name: str, depth: int) -> None:
        self.names_read.add(name)
        if name in self.given:
            return
        while depth > 0 and name not in self.scopes[depth]:
            depth -= 1
        nodes = self.scopes[depth].get(name, [])
        imports = [node for node in nodes if isinstance(node, _Import)]
        definitions = [node for node in nodes if isinstance(node, Definition)]
        if imports:
            self.expected_from_imports.add(name)
            for node in imports:
                self.add(node, depth)
        elif definitions and definitions == nodes:
            self.add(definitions[-1], depth)
        elif assignment := self._constant_assignment(name, depth):
            self.add(assignment, depth)
        elif not nodes and (hasattr(builtins, name) or "*" in self.scopes[0]):
            self.expected_from_imports.add(name)
        else:
            self.missing.add(name)

    def _constant_assignment(self, name: str, depth: int) -> _Assignment | None:
        """The only assignment to a name, if its value is a lambda or arithmetic on constants."""
        nodes = self.scopes[depth].get(name, [])
        if len(nodes) != 1:
            return None
        (node,) = nodes
        if not isinstance(node, _Assignment) or node.value is None:
            return None
        if isinstance(node.value, ast.Lambda):
            return node
        for part in ast.walk(node.value):
            if not isinstance(part, _CONSTANT_SYNTAX):
                return None
            if isinstance(part, ast.Name) and part.id not in self.given:
                operands = self.scopes[depth].get(part.id, [])
                is_set_earlier = all(operand.lineno < node.lineno for operand in operands)
                if not (is_set_earlier and self._constant_assignment(part.id, depth)):
                    return None
        return node

    def can_run_for_each_call(self) -> bool:
        """Whether the missing names can be passed in each call, without hiding a bug.

        A name that the file never sets is a bug. So is state in a list that is a default value,
        which a new definition for each call would lose.
        """
        are_all_set = all(any(name in scope for scope in self.scopes) for name in self.missing)
        defaults = [
            default
            for statement in itertools.chain(*self.statements)
            for node in ast.walk(statement)
            if isinstance(node, ast.arguments)
            for default in (*node.defaults, *node.kw_defaults)
        ]
        has_state = any(isinstance(each, ast.List | ast.Dict | ast.Call) for each in defaults)
        return are_all_set and not has_state

    def run(
        self, namespace: dict[str, Any], definition_name: str, variables: Mapping[str, object]
    ) -> dict[str, Any]:
        """Run the selected statements, scope by scope. Returns the names of the innermost scope."""
        given = {key: value for key, value in self.given.items() if key in self.names_read}
        namespace |= variables
        import_failures: list[str] = []
        for depth, statements in enumerate(self.statements):
            if depth > 0:  # An inner scope must not change the names of an outer one.
                namespace = namespace.copy()
            import_failures += self._run_imports(statements, namespace)
            namespace |= given

            set_further_in = {name for scope in self.scopes[depth + 1 :] for name in scope}
            available = {*namespace, *vars(builtins), *set_further_in}
            if missing := self.expected_from_imports - available:
                message = _missing_names_message(definition_name, missing)
                if import_failures:
                    raise ImportError(" ".join([message, *import_failures]))
                raise TypeError(message)

            for statement in sorted(statements, key=lambda node: node.lineno):
                if not isinstance(statement, _Import):
                    exec(self._compile(statement), namespace)
                    namespace |= given  # `A, B = 1, 2` must not replace a given A.
        return namespace

    def _run_imports(self, statements: list[ast.stmt], namespace: dict[str, Any]) -> list[str]:
        """Returns a sentence for each import that failed, in case its names are needed."""
        failures = []
        # Of two imports of one name, the later is a fallback. So the earlier runs last, and wins.
        for statement in sorted(statements, key=lambda node: -node.lineno):
            if isinstance(statement, _Import):
                try:
                    exec(self._compile(statement), namespace)
                except (Exception, SystemExit) as error:
                    failures.append(f"`{ast.unparse(statement)}` raised {error!r}.")
        return failures

    def _compile(self, statement: ast.stmt) -> CodeType:
        if statement in self._compiled:
            return self._compiled[statement]
        if isinstance(statement, ast.FunctionDef):
            # The function now runs at the top of a module, so its `nonlocal` names are globals.
            for index, node in enumerate(statement.body):
                if isinstance(node, ast.Nonlocal):
                    statement.body[index] = ast.copy_location(ast.Global(node.names), node)
        # Annotations are not evaluated, so the names in them are not needed.
        lazy_annotations = __future__.annotations.compiler_flag
        code = compile(ast.Module([statement], []), self.filename, "exec", lazy_annotations)
        self._compiled[statement] = code
        return code


def _must_always_run(statement: _Import) -> bool:
    """`import *` can bring any name, and `check` tries torch or JAX only if it is imported."""
    package = ast.unparse(statement).split()[1].split(".")[0]
    return statement.names[0].name == "*" or package in ("torch", "jax")


def _missing_names_message(definition_name: str, missing: set[str]) -> str:
    keywords = ", ".join(f"{name}=..." for name in sorted(missing))
    return (
        f"{definition_name} uses names whose values tdref cannot get without running the file. "
        f"Pass them to `tdref.source`, or after --with on the command line: {keywords}"
    )


def _bindings(scope: ast.AST) -> _Bindings:
    bindings: _Bindings = defaultdict(list)
    assignment_of: dict[ast.expr, _Assignment] = {}
    for node in nodes_in_scope(scope):
        if isinstance(node, _Import):
            # Split `import a, b`, so that a package that is not needed cannot make it fail.
            for alias in node.names:
                single_import = copy.copy(node)
                single_import.names = [alias]
                bindings[alias.asname or alias.name.split(".")[0]].append(single_import)
        elif isinstance(node, Definition):
            bindings[node.name].append(node)
        elif isinstance(node, _Assignment):
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            for target in targets:
                unpacked = target.elts if isinstance(target, ast.Tuple | ast.List) else [target]
                assignment_of |= dict.fromkeys(unpacked, node)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            bindings[node.id].append(assignment_of.get(node, node))
        elif isinstance(node, ast.arg):
            bindings[node.arg].append(node)

    # A name that a nested function may change is not a constant.
    for node in ast.walk(scope):
        if isinstance(node, ast.Global | ast.Nonlocal):
            for name in bindings.keys() & node.names:
                bindings[name].append(node)
    return dict(bindings)


def _outside_names(code: CodeType) -> Iterator[str]:
    """The names that compiled code, or code nested in it, reads and does not define itself."""
    defined = set()
    for instruction in dis.get_instructions(code):
        operand = instruction.argval
        if instruction.opname == "STORE_NAME":
            defined.add(operand)
        elif instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            if operand not in defined and not operand.startswith("__"):
                yield operand
        elif isinstance(operand, CodeType):
            yield from _outside_names(operand)
