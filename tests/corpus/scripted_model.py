"""Plays the model from the requests alone: searches for aliases, edits what it finds, and searches again."""

import json
import re

from aliases import PATTERN, replace
from endpoint import Reply, serve

SEARCH = {"name": "search_code", "arguments": {"pattern": PATTERN, "glob": "*.py"}}
# One line for each file and alias, for a project with more matches than search_code shows.
GREP = {"name": "run_command", "arguments": {"command": f"git grep -oE '.?{PATTERN}.?' -- '*.py' | sort -u"}}
# Muster runs 32 calls of a reply, and the last is the search.
MOST_EDITS = 31


def answer(request: bytes) -> Reply:
    messages = json.loads(request)["messages"]
    if not any(message["role"] == "assistant" for message in messages):
        return {"tool_calls": [SEARCH]}
    if messages[-1]["role"] != "tool":
        return {"content": "The checks failed, and I can only rename."}
    # edit_file matches text, not words: a character on each side keeps failIf from matching failIfEqual.
    found = dict.fromkeys(
        (path, match[0])
        for path, line in re.findall(r"^(.+?\.py):(?:\d+:)?(.*\n?)", messages[-1]["content"], re.MULTILINE)
        for match in re.finditer(rf"(?s).?{PATTERN}.?", line)
    )
    edits = [
        {"name": "edit_file", "arguments": {"path": path, "old": old, "new": replace(old), "all": True}}
        for path, old in found
    ]
    if not edits:
        return {"content": "No alias is left."}
    many = len(edits) > MOST_EDITS or "narrow the pattern" in messages[-1]["content"]
    return {"tool_calls": [*edits[:MOST_EDITS], GREP if many else SEARCH]}


if __name__ == "__main__":
    serve(answer)
