"""You play the model. Read nothing but what these commands print, and act only through your replies.

  play next       waits for requests, and prints what is new in each
  play reply      sends the replies on standard input, and then does `next`
  play show NNN   prints a request in full
  play restart    for a new player: forgets what was printed, and then does `next`

Conversations are interleaved. Answer any number of the waiting requests at once:

  play reply <<'END'
  @@reply 007
  Optional text.
  @@call run_command {"command": "git diff --stat"}
  @@call edit_file {"path": "a.py"}
  @@text old
  A string argument, on any number of lines, with no escapes.
  @@text new
  Its last line end is dropped.
  @@reply 008
  A reply without a call means "done".
  END

Each @@ starts its line. The calls of one reply run in order.
"""

import json
import os
import re
import sys
import time
from pathlib import Path

from endpoint import Reply
from transcript import Request, render

WAIT_SECONDS = 240
# Shells that models use often cut longer output.
MOST_CHARACTERS = 24_000


def load(folder: Path, number: str) -> Request:
    request: Request = json.loads((folder / f"{number}.request.json").read_bytes())
    return request


def waiting(folder: Path) -> list[str] | None:
    """None once the relay has stopped."""
    relay = json.loads((folder / "relay.json").read_text())
    try:
        os.kill(relay["pid"], 0)
    except ProcessLookupError:
        return None
    numbers = sorted((file.name.split(".")[0] for file in folder.glob("[0-9]*.request.json")), key=int)
    return [n for n in numbers if int(n) >= relay["first"] and not (folder / f"{n}.reply.json").exists()]


def show_next(folder: Path) -> None:
    deadline = time.monotonic() + WAIT_SECONDS
    while waiting(folder) == [] and time.monotonic() < deadline:
        time.sleep(0.2)
    # Requests that come close together are answered together.
    time.sleep(1)
    if (numbers := waiting(folder)) is None:
        print("The run has ended.")
        return
    record = folder / "shown.txt"
    seen = {number: load(folder, number) for number in (record.read_text().split() if record.exists() else [])}
    printed = 0
    for number in (number for number in numbers if number not in seen):
        text = render(number, request := load(folder, number), seen)
        if printed and printed + len(text) > MOST_CHARACTERS:
            break
        print(text)
        seen[number], printed = request, printed + len(text)
    record.write_text(" ".join(seen))
    shown = [number for number in numbers if number in seen]
    print(f"Waiting for your reply: {' '.join(shown)}" if shown else "No request yet: run `play next` again.")


def parse(script: str) -> dict[str, Reply]:
    replies: dict[str, Reply] = {}
    start, *parts = re.split(r"(?m)^@@(reply|call|text) +(\S+) *(.*)\n?", script)
    if start.strip() or parts[:1] != ["reply"]:
        raise ValueError("the first line must be @@reply NNN")
    for kind, name, rest, body in zip(*[iter(parts)] * 4):
        if kind == "reply":
            if name in replies:
                raise ValueError(f"there are two replies to {name}")
            calls: list[Reply] = []
            replies[name] = {"content": f"{rest}\n{body}".strip(), "tool_calls": calls}
        elif kind == "call":
            if not isinstance(arguments := json.loads((rest + body).strip() or "{}"), dict):
                raise ValueError(f"the arguments of {name} are not a JSON object")
            calls.append({"name": name, "arguments": arguments})
        elif calls and not rest:
            calls[-1]["arguments"][name] = body.removesuffix("\n")
        else:
            raise ValueError(f"@@text {name} must follow an @@call, and its text starts on the next line")
    return replies


def send(folder: Path, script: str) -> None:
    try:
        replies = parse(script)
        if unknown := replies.keys() - set(waiting(folder) or []):
            raise ValueError(f"no request {min(unknown)} is waiting")
    except ValueError as error:
        sys.exit(f"Nothing was sent: {error}")
    for number, reply in replies.items():
        partial = folder / f".{number}.reply"
        partial.write_text(json.dumps(reply))
        partial.rename(folder / f"{number}.reply.json")


def main(folder: Path, arguments: list[str]) -> None:
    match arguments:
        case ["next"]:
            show_next(folder)
        case ["reply"]:
            send(folder, sys.stdin.read())
            show_next(folder)
        case ["show", number] if (folder / f"{number}.request.json").exists():
            print(render(number, load(folder, number), {}))
        case ["restart"]:
            (folder / "shown.txt").unlink(missing_ok=True)
            show_next(folder)
        case _:
            print(re.sub(r"(?m)^  ", "", re.sub(r"(?m)^  play ", f"  {folder}/play ", __doc__)))
            sys.exit(2 if arguments else 0)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
