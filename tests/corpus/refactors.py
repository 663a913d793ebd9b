"""The refactors of the learning benchmark. The campaigns do not get this file."""

from typing import NamedTuple

# What a refactor leaves alone, as git's pathspecs and as the same in `protect`'s patterns.
PATHSPECS = ["*.py", ":!*test*", ":!doc*", ":!example*", ":!*setup.py", ":!*/six.py"]
PROTECTED = ["*test*", "/doc*", "/example*", "*setup.py", "six.py"]
SCOPE = "Change only .py files, and not tests, docs, examples, setup.py or a copy of six."


class Refactor(NamedTuple):
    pattern: str
    instruction: str
    checks: list[str]


REFACTORS = {
    "object": Refactor(
        pattern=r"^\s*class \w+\s*\((.*,)? *object *[,)]",
        instruction="On Python 3 every class inherits from object. Remove object from the bases of every class, "
        "and the parentheses too if nothing is left in them. Change nothing else, not even in comments or strings.",
        checks=["check_object.py"],
    ),
    "super": Refactor(
        pattern=r"\bsuper *\( *[A-Za-z_][A-Za-z0-9_.]*,",
        instruction="Replace super(Class, self) and super(Class, cls) with super() wherever that is equivalent: "
        "the call is directly in a method of the class that it names (not in a nested function, a lambda or a "
        "comprehension), and its second argument is that method's first parameter. Leave every other call as it is. "
        "Change nothing else, not even in comments or strings.",
        checks=["check_super.py"],
    ),
    "python2": Refactor(
        pattern=r"version_info(\[[0-9:]*\])? *[<>=!]=? *[(0-9]|\b(_?PY_?[23]|py[23]k|is_py[23]|IS_PYTHON2)\b|except NameError"
        r"|^\s*(from|import) (c?StringIO|urllib2|urlparse|__builtin__)\b",
        instruction="The project now needs Python 3.8 or later. Remove the code for older versions, and keep what "
        "Python 3.8 and later run. Remove (1) each comparison of sys.version_info that now always has the same "
        "result; (2) each use and import of a version flag, such as six.PY2 or the project's own PY3; (3) each "
        "import of a module that only Python 2 has, and each `except NameError` that probes for its builtins. "
        "Remove the imports that this leaves unused. Delete or port a file that only Python 2 can import. "
        "Keep every public function, class and alias that exists on "
        "Python 3, and change nothing else. A flag itself may stay as a constant, and must if a file that you may not change imports it.",
        checks=["check_python2.py", "check_imports.py"],
    ),
}
