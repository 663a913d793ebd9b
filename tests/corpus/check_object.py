"""Checks that no class names object as a base, and that nothing else changed."""

import ast
import re
from collections.abc import Iterator
from pathlib import Path

from sources import Source, finish, sources, stray_lines


def classes(tree: ast.Module) -> list[ast.ClassDef]:
    return [node for node in ast.walk(tree) if isinstance(node, ast.ClassDef)]


def outline(tree: ast.Module) -> str:
    """The same for both spellings."""
    for node in classes(tree):
        node.bases = [base for base in node.bases if ast.unparse(base) != "object"]
    return ast.dump(tree)


def problems(source: Source) -> Iterator[str]:
    lines = Path(source.name).read_bytes().splitlines()
    headers: set[int] = set()
    for node in classes(source.after):
        if "object" in map(ast.unparse, node.bases):
            yield f"{source.name}:{node.lineno}: {node.name} still names object"
    for old, new in zip(classes(source.before), classes(source.after)):
        if "object" in map(ast.unparse, old.bases):
            headers.update(range(old.lineno, max(old.lineno + 1, old.body[0].lineno)))
            if re.match(rb"\s*class \w+\s*\(\s*\)", lines[new.lineno - 1]):
                yield f"{source.name}:{new.lineno}: empty parentheses"
    if source.changed:
        yield from stray_lines(source, headers)
        if outline(source.before) != outline(source.after):
            yield f"{source.name}: something else changed too"


if __name__ == "__main__":
    finish(problem for source in sources(r"\bobject\s*[,)]") for problem in problems(source))
