"""What the checks share: the files in a refactor's scope, before and after the patch."""

import ast
import os
import re
import subprocess
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

warnings.simplefilter("ignore")


class Source(NamedTuple):
    name: str
    before: ast.Module
    after: ast.Module
    changed: bool


def git(*arguments: str) -> bytes:
    return subprocess.check_output(["git", *arguments])


def names(*command: str) -> list[str]:
    """The files in scope that a git command lists."""
    return git(*command, "-z", "--", *os.environ["SCOPE"].split()).decode().split("\0")[:-1]


def sources(pattern: str, may_go: Callable[[ast.Module], bool] = lambda _: False) -> Iterator[Source]:
    """Each file that changed or that `pattern` matches, unless it was no valid Python 3 before."""
    changed = set(names("diff", "HEAD", "--name-only", "--no-renames"))
    for name in names("diff", "HEAD", "--name-only", "--no-renames", "--diff-filter=AD"):
        if Path(name).exists() or not may_go(ast.parse(git("show", f"HEAD:./{name}"))):
            sys.exit(f"{name}: do not add or delete this file")
    for name in filter(os.path.exists, names("ls-files")):
        text = Path(name).read_bytes()
        if name not in changed and not re.search(pattern.encode(), text):
            continue
        old = git("show", f"HEAD:./{name}") if name in changed else text
        try:
            before = ast.parse(old)
        except SyntaxError:
            continue
        try:
            compile(text, name, "exec", dont_inherit=True)
        except SyntaxError as error:
            sys.exit(f"{name}:{error.lineno}: {error.msg}")
        yield Source(name, before, ast.parse(text), name in changed)


def stray_lines(source: Source, allowed: set[int]) -> Iterator[str]:
    """Finds what a comparison of syntax trees misses: changes to comments, layout and line ends."""
    for start, count in re.findall(rb"(?m)^@@ -(\d+)(?:,(\d+))? ", git("diff", "HEAD", "-U0", "--", source.name)):
        if stray := set(range(int(start), int(start) + max(int(count or 1), 1))) - allowed:
            yield f"{source.name}:{min(stray)}: this line of the original should not have changed"
            return


def finish(problems: Iterable[str]) -> None:
    found = list(dict.fromkeys(problems))
    print(*found, sep="\n", end="\n" if found else "")
    sys.exit(bool(found))
