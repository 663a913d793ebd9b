"""Checks that no code for versions before 3.8 is left, that other code is as it was, and that pyflakes finds nothing new."""

import ast
import importlib
import re
from collections import Counter, namedtuple
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace

from sources import Source, finish, git, sources

# Not a bare py2 or py3: those are modules in funcy.
FLAG = r"(?!py[23]\b)(?i:_?(?:is_?)?py(?:thon)?_?(?:2\d?|3[0-8]?)k?)"
BUILTINS = "basestring|file|long|raw_input|unichr|unicode|xrange"
MODULES = (
    "BaseHTTPServer|ConfigParser|Cookie|HTMLParser|Queue|SocketServer|StringIO|UserDict|__builtin__|cPickle|"
    "cStringIO|cookielib|copy_reg|dummy_thread|htmlentitydefs|httplib|thread|urllib2|urlparse|xmlrpclib"
)
# Python 3 has these modules, but not these names in them.
MOVED = r"urllib\.(?!error|parse|request|response|robotparser)\w+|itertools\.(ifilter|imap|izip)\w*"
Version = namedtuple("Version", "major minor micro")
SUPPORTED = [Version(3, minor, micro) for minor in range(8, 20) for micro in (0, 30)]


def is_decided(comparison: ast.Compare) -> bool:
    if "version_info" not in (text := ast.unparse(comparison)):
        return False
    scopes = ({"sys": SimpleNamespace(version_info=version), "version_info": version} for version in SUPPORTED)
    try:
        return len({eval(text, scope) for scope in scopes}) == 1
    except (NameError, AttributeError, TypeError, IndexError):
        return False


def is_leftover(node: ast.AST) -> bool:
    match node:
        case ast.Compare():
            return is_decided(node)
        case ast.Name(id=name, ctx=ast.Load()) | ast.Attribute(attr=name, ctx=ast.Load()):
            return bool(re.fullmatch(FLAG, name))
        case ast.Import(names=names):
            return any(re.fullmatch(MODULES, alias.name) for alias in names)
        case ast.ImportFrom(module=module, names=names, level=level):
            old = rf"({MODULES})\.\S+|{MOVED}"
            return any(
                re.fullmatch(FLAG, alias.name) or (not level and re.fullmatch(old, f"{module}.{alias.name}"))
                for alias in names
            )
        case ast.Try(body=body, handlers=handlers):
            used = (part.id for statement in body for part in ast.walk(statement) if isinstance(part, ast.Name))
            probes = any(handler.type and "NameError" in ast.unparse(handler.type) for handler in handlers)
            return probes and any(re.fullmatch(BUILTINS, name) for name in used)
    return False


def flakes(tree: ast.Module, name: str) -> Counter[str]:
    messages = importlib.import_module("pyflakes.checker").Checker(tree, name).messages
    # A compatibility module imports names for others to use.
    ignored = ("UnusedImport",) if "compat" in name else ()
    return Counter(
        re.sub(r"line \d+", "another line", message.message % message.message_args)
        for message in messages
        if type(message).__name__ not in ignored or message.message_args == ("sys",)
    )


def debris(tree: ast.Module) -> int:
    """Counts constants in conditions, and each `pass` that no block needs."""
    count = 0
    for node in ast.walk(tree):
        match node:
            case ast.If(test=test) | ast.IfExp(test=test) | ast.UnaryOp(op=ast.Not(), operand=test):
                count += isinstance(test, ast.Constant)
            case ast.BoolOp(values=values):
                count += any(isinstance(value, ast.Constant) and isinstance(value.value, bool) for value in values)
        for block in (getattr(node, field, None) for field in ("body", "orelse", "finalbody")):
            if isinstance(block, list) and len(block) > 1:
                count += sum(isinstance(statement, ast.Pass) for statement in block)
    return count


def needs_python2(tree: ast.Module) -> bool:
    """Whether the file cannot be imported on Python 3."""
    imports = (ast.unparse(node) for node in tree.body if isinstance(node, ast.Import | ast.ImportFrom))
    return any(re.match(rf"(from|import) ({MODULES})\b", statement) for statement in imports)


def bystanders(scope: ast.Module | ast.ClassDef) -> Iterator[ast.FunctionDef]:
    """The public functions and methods that the refactor gives no reason to touch."""
    for node in scope.body:
        if isinstance(node, ast.ClassDef | ast.FunctionDef) and not re.match("_[^_]", node.name):
            if isinstance(node, ast.ClassDef):
                yield from bystanders(node)
            elif not any(map(is_leftover, ast.walk(node))):
                yield node


def problems(source: Source) -> Iterator[str]:
    for node in ast.walk(source.after):
        if isinstance(node, ast.expr | ast.stmt) and is_leftover(node):
            yield f"{source.name}:{node.lineno}: left over: {' '.join(ast.unparse(node).split())[:70]}"
    if source.changed:
        old, new = git("show", f"HEAD:./{source.name}").splitlines(keepends=True), Path(source.name).read_bytes()
        for function in bystanders(source.before):
            if b"".join(old[function.lineno - 1 : function.end_lineno]).rstrip() not in new:
                yield f"{source.name}: {function.name} should not have changed"
        if debris(source.after) > debris(source.before):
            yield f"{source.name}: there is a new constant in a condition, or a needless `pass`"
        for message in flakes(source.after, source.name) - flakes(source.before, source.name):
            yield f"{source.name}: {message}"


if __name__ == "__main__":
    suspects = rf"version_info|NameError|urllib|itertools|\b({FLAG}|{MODULES})\b"
    finish(problem for source in sources(suspects, needs_python2) for problem in problems(source))
