"""A scripted Chat Completions server: `model.py HOST PORT`, with its key in MODEL_API_KEY.

It answers a new conversation with one command, and then says that it is done. It throttles the fifth request.
"""

import itertools
import json
import os
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

# Long enough for a campaign to span several scrapes.
LATENCY_SECONDS = 0.5
REQUESTS = itertools.count(1)


def completion(messages: list[dict[str, Any]]) -> dict[str, Any]:
    prompt = len(json.dumps(messages)) // 4
    message: dict[str, Any]
    if any(earlier["role"] == "tool" for earlier in messages):
        message, end, cached = {"content": "Done."}, "stop", prompt // 2
    else:
        function = {"name": "run_command", "arguments": json.dumps({"command": "sed -i s/old/new/ name.txt"})}
        message, end, cached = {"tool_calls": [{"id": "1", "type": "function", "function": function}]}, "tool_calls", 0
    return {
        "choices": [{"index": 0, "message": {"role": "assistant", **message}, "finish_reason": end}],
        "usage": {"prompt_tokens": prompt, "completion_tokens": 20, "prompt_tokens_details": {"cached_tokens": cached}},
    }


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.headers["Authorization"] != f"Bearer {os.environ['MODEL_API_KEY']}":
            self.answer(401, {"error": {"code": "invalid_api_key", "message": "Wrong key"}})
        elif next(REQUESTS) == 5:
            self.answer(429, {"error": {"code": "rate_limit_exceeded", "message": "Slow down"}})
        else:
            time.sleep(LATENCY_SECONDS)
            self.answer(200, completion(request["messages"]))

    def answer(self, status: int, body: dict[str, Any]) -> None:
        data = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        if status == 429:
            self.send_header("Retry-After", "1")
        self.end_headers()
        self.wfile.write(data)


if __name__ == "__main__":
    ThreadingHTTPServer((sys.argv[1], int(sys.argv[2])), Handler).serve_forever()
