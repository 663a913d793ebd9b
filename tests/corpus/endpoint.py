"""An OpenAI chat endpoint on loopback, for whatever plays the model. Usage is bytes / 4."""

import json
import uuid
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

# {"content": "...", "tool_calls": [{"name": "...", "arguments": {...}}]}. Either key may be left out.
Reply = dict[str, Any]


def completion(request: bytes, reply: Reply) -> dict[str, Any]:
    calls = [
        {
            "id": f"call_{uuid.uuid4().hex[:12]}",
            "type": "function",
            "function": {"name": call["name"], "arguments": json.dumps(call["arguments"])},
        }
        for call in reply.get("tool_calls", [])
    ]
    message = {"role": "assistant", "content": reply.get("content", ""), "tool_calls": calls}
    return {
        "object": "chat.completion",
        "choices": [{"index": 0, "message": message, "finish_reason": "tool_calls" if calls else "stop"}],
        "usage": {"prompt_tokens": len(request) // 4, "completion_tokens": len(json.dumps(reply)) // 4},
    }


def serve(answer: Callable[[bytes], Reply]) -> None:
    """Prints the base URL, then answers until it is stopped."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            request = self.rfile.read(int(self.headers["Content-Length"]))
            body = json.dumps(completion(request, answer(request))).encode()
            self.send_response_only(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    ThreadingHTTPServer.request_queue_size = 128
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    print(f"http://127.0.0.1:{server.server_port}/v1", flush=True)
    server.serve_forever()
