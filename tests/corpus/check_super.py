"""Checks that super() lost its arguments just where that is equivalent, and that nothing else changed."""

import ast
from collections.abc import Iterator
from typing import NamedTuple

from sources import Source, finish, sources, stray_lines

FUNCTIONS = ast.FunctionDef | ast.AsyncFunctionDef
SCOPES = FUNCTIONS | ast.ClassDef | ast.Lambda | ast.GeneratorExp | ast.ListComp | ast.SetComp | ast.DictComp


class Call(NamedTuple):
    node: ast.Call
    parents: tuple[ast.AST, ...]


def calls(node: ast.AST, parents: tuple[ast.AST, ...] = ()) -> Iterator[Call]:
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id == "super":
        yield Call(node, parents)
    for child in ast.iter_child_nodes(node):
        yield from calls(child, (*parents, node))


def is_redundant(call: Call) -> bool:
    match [parent for parent in call.parents if isinstance(parent, SCOPES)]:
        case [*outer, ast.ClassDef() as owner, ast.FunctionDef() | ast.AsyncFunctionDef() as method]:
            first = [parameter.arg for parameter in method.args.posonlyargs + method.args.args][:1]
            dotted = ".".join(scope.name for scope in [*outer, owner] if isinstance(scope, ast.ClassDef))
            return list(map(ast.unparse, call.node.args)) in ([owner.name, *first], [dotted, *first]) and bool(first)
    return False


def problems(source: Source) -> Iterator[str]:
    before, after = list(calls(source.before)), list(calls(source.after))
    statements: set[int] = set()
    for old, new in zip(before, after):
        if is_redundant(old):
            statement = [parent for parent in old.parents if isinstance(parent, ast.stmt)][-1]
            statements.update(range(statement.lineno, (statement.end_lineno or 0) + 1))
            if new.node.args:
                yield f"{source.name}:{new.node.lineno}: {ast.unparse(new.node)} needs no arguments"
        elif ast.dump(old.node) != ast.dump(new.node):
            yield f"{source.name}:{new.node.lineno}: {ast.unparse(old.node)} must stay as it was"
    if source.changed:
        yield from stray_lines(source, statements)
        for call in before + after:
            call.node.args = []
        if ast.dump(source.before) != ast.dump(source.after):
            yield f"{source.name}: something else changed too"


if __name__ == "__main__":
    finish(problem for source in sources(r"\bsuper\b") for problem in problems(source))
