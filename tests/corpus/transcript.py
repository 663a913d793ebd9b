"""Shows a relay's request as text, without what its reader has already seen."""

import json
import os
from typing import Any

Request = dict[str, Any]
Message = dict[str, Any]


def text(message: Message) -> str:
    content = message.get("content") or ""
    return content if isinstance(content, str) else "\n".join(part.get("text", str(part)) for part in content)


def tool(definition: dict[str, Any]) -> str:
    function = definition["function"]
    parameters = json.dumps(function.get("parameters", {}), separators=(",", ":"))
    return f"- {function['name']}: {function.get('description', '')} {parameters}"


def continued(request: Request, seen: dict[str, Request]) -> str | None:
    """The seen request whose reply this one follows."""
    messages = request["messages"]
    last = max((index for index, message in enumerate(messages) if message["role"] == "assistant"), default=0)
    return next((number for number in reversed(seen) if last and seen[number]["messages"] == messages[:last]), None)


def without_seen_start(body: str, index: int, seen: dict[str, Request]) -> str:
    """Conversations of one kind begin alike. This cuts at a blank line, so that no section is split."""
    best, source = "", ""
    for number, request in seen.items():
        for other in map(text, request["messages"][index : index + 1]):
            common = body if other == body else os.path.commonprefix([body, other]).rpartition("\n\n")[0]
            if len(common) > len(best):
                best, source = common, number
    if len(best) < 200:
        return body
    return f"[as in request {source}, {'all of it' if best == body else 'and then:'}]{body[len(best) :]}"


def render(number: str, request: Request, seen: dict[str, Request]) -> str:
    messages, tools = request["messages"], request.get("tools", [])
    known = [definition for other in seen.values() for definition in other.get("tools", [])]
    previous = continued(request, seen)
    lines = [f"======== request {number}: " + (f"follows your reply {previous}" if previous else "a new conversation")]
    if not previous or tools != seen[previous].get("tools", []):
        lines.append("Tools: " + (", ".join(definition["function"]["name"] for definition in tools) or "none"))
        lines += [tool(definition) for definition in tools if definition not in known]
    calls = {call["id"]: call["function"] for message in messages for call in message.get("tool_calls") or []}
    start = len(seen[previous]["messages"]) + 1 if previous else 0
    for index, message in enumerate(messages[start:], start):
        called = calls.get(message.get("tool_call_id"))
        lines.append(f"---- {message['role']}" + (f" {called['name']}" if called else ""))
        lines.append(text(message) if previous else without_seen_start(text(message), index, seen))
        for call in message.get("tool_calls") or []:
            lines.append(f"@@call {call['function']['name']} {call['function']['arguments']}")
    return "\n".join(lines) + "\n"
