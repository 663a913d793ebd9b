"""Checks that each module still imports, with the same public functions, classes, methods, aliases and flags."""

import contextlib
import importlib
import io
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from sources import finish, git, names


def modules() -> list[str]:
    """Those in packages, and those at the top. Scripts in other folders are not run."""
    found = []
    for path in map(Path, names("ls-files")):
        parts = path.with_suffix("").parts[path.parts[0] == "src" :]
        if path.stem != "__main__" and (len(parts) == 1 or path.with_name("__init__.py").exists()):
            found.append(".".join(parts).removesuffix(".__init__"))
    return found


def describe(name: str) -> Iterator[tuple[str, str]]:
    """A value that starts with ? may go, but not change: it is a flag. What is imported under its own name is left out."""
    for key, value in list(vars(importlib.import_module(name)).items()):
        if isinstance(value, bool):
            yield key, f"?{value}"
        elif callable(value) and not key.startswith("_"):
            own = getattr(value, "__module__", None) == name
            title = str(getattr(value, "__name__", type(value).__name__))
            if own or title != key:
                yield key, "defined here" if own else title
            if own and isinstance(value, type):
                public = (member for member in vars(value) if member.endswith("__") or not member.startswith("_"))
                yield from ((f"{key}.{member}", "a member") for member in public)


def survey(wanted: list[str]) -> None:
    sys.path[:1] = [".", "src"]
    found: dict[str, dict[str, str] | str] = {}
    with contextlib.redirect_stdout(io.StringIO()):
        for name in wanted:
            try:
                found[name] = dict(describe(name))
            except (Exception, SystemExit) as error:  # noqa: BLE001 (a project's import can raise anything)
                found[name] = repr(error)
    print(json.dumps(found))


def problems() -> Iterator[str]:
    command = [sys.executable, "-B", str(Path(__file__).absolute()), "--survey", *modules()]
    with tempfile.TemporaryDirectory() as base:
        subprocess.run(["tar", "-xmC", base], input=git("archive", "HEAD"), check=True)
        before, after = (
            json.loads(subprocess.check_output(command, cwd=folder, stdin=subprocess.DEVNULL)) for folder in (base, ".")
        )
    for module, old in before.items():
        if isinstance(old, str):
            continue
        if isinstance(new := after[module], str):
            yield f"{module} no longer imports: {new}"
            continue
        for key, value in old.items():
            if key not in new and not value.startswith("?"):
                yield f"{module}.{key} is gone"
            elif new.get(key, value) != value:
                yield f"{module}.{key} was {value.lstrip('?')}, and is now {new[key].lstrip('?')}"


if __name__ == "__main__":
    if sys.argv[1:2] == ["--survey"]:
        survey(sys.argv[2:])
    else:
        finish(problems())
