"""Writes each request to FOLDER/NNN.request.json, and answers with FOLDER/NNN.reply.json once that is there.

Usage: relay.py FOLDER. It also writes FOLDER/play, which runs play.py there.
Requests for a recipe go to FOLDER/recipes, so that their player need never see a repository that is held out.
"""

import itertools
import json
import os
import shlex
import sys
import time
from collections.abc import Callable
from pathlib import Path

from endpoint import Reply, completion, serve

WAIT_SECONDS = 3600


def wait_for(file: Path) -> Reply:
    """A reply that is half written or malformed is reported, and can be written again."""
    deadline = time.monotonic() + WAIT_SECONDS
    seen = b""
    while time.monotonic() < deadline:
        if file.exists() and (text := file.read_bytes()) != seen:
            seen = text
            try:
                reply: Reply = json.loads(text)
                completion(b"", reply)
                if not isinstance(reply.get("content", ""), str) or reply.keys() - {"content", "tool_calls"}:
                    raise ValueError("the keys are content, a string, and tool_calls")
                return reply
            except (ValueError, KeyError, TypeError, AttributeError) as error:
                print(f"{file} is not a reply ({error!r}). Write it again.", file=sys.stderr)
        time.sleep(0.2)
    raise TimeoutError(f"nobody wrote {file}")


def open_desk(folder: Path) -> Callable[[bytes], Reply]:
    folder.mkdir(parents=True, exist_ok=True)
    # Numbers go on from an earlier run's, so that its replies are not taken for new ones.
    earlier = (int(file.name.split(".")[0]) for file in folder.glob("[0-9]*.request.json"))
    first = max(earlier, default=0) + 1
    numbers = itertools.count(first)
    (folder / "relay.json").write_text(json.dumps({"first": first, "pid": os.getpid()}))
    command = [sys.executable, "-B", str(Path(__file__).absolute().with_name("play.py")), str(folder.absolute())]
    (folder / "play").write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
    (folder / "play").chmod(0o755)

    def answer(request: bytes) -> Reply:
        number = f"{next(numbers):03}"
        partial = folder / f".{number}"
        partial.write_bytes(request)
        partial.rename(folder / f"{number}.request.json")
        return wait_for(folder / f"{number}.reply.json")

    return answer


def main(folder: Path) -> None:
    tasks, recipes = open_desk(folder), open_desk(folder / "recipes")

    def answer(request: bytes) -> Reply:
        tools = [tool["function"]["name"] for tool in json.loads(request).get("tools", [])]
        return recipes(request) if "submit_recipe" in tools else tasks(request)

    serve(answer)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
