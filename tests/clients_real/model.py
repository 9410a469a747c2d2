"""A scripted model on loopback, for Anthropic's Messages API, OpenAI's Responses API and Gemini's.

A script is a generator. It yields a `Call`, and is sent the text that the client gave as its result.
"""

import json
import threading
import traceback
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

# The network namespace is the test's own, so the port is free.
PORT = 8400
URL = f"http://127.0.0.1:{PORT}"
LAST_WORD = "Done."


class Call(NamedTuple):
    tool: str
    # Text, for a tool that takes no JSON.
    arguments: dict | str


def _text(content):
    return content if isinstance(content, str) else "\n".join(part.get("text", "") for part in content)


class Anthropic:
    @staticmethod
    def tools(request):
        return [tool["name"] for tool in request.get("tools", ())]

    @staticmethod
    def results(request):
        contents = (message["content"] for message in request["messages"])
        blocks = (block for content in contents if isinstance(content, list) for block in content)
        return [_text(block["content"]) for block in blocks if block["type"] == "tool_result"]

    @staticmethod
    def events(call, number):
        if call:
            block = {"type": "tool_use", "id": f"toolu_{number}", "name": call.tool, "input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(call.arguments)}
        else:
            block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": LAST_WORD}
        usage = {"input_tokens": 1, "output_tokens": 1}
        message = {"id": f"msg_{number}", "type": "message", "role": "assistant", "model": "scripted"}
        return [
            {"type": "message_start", "message": {**message, "content": [], "usage": usage}},
            {"type": "content_block_start", "index": 0, "content_block": block},
            {"type": "content_block_delta", "index": 0, "delta": delta},
            {"type": "content_block_stop", "index": 0},
            {
                "type": "message_delta",
                "delta": {"stop_reason": "tool_use" if call else "end_turn"},
                "usage": usage,
            },
            {"type": "message_stop"},
        ]


class OpenAi:
    @staticmethod
    def tools(request):
        groups = (group for item in request["input"] for group in item.get("tools", ()))
        return [tool["name"] for group in groups for tool in group["tools"]]

    @staticmethod
    def results(request):
        return [
            _text(item["output"]) for item in request["input"] if item.get("type", "").endswith("_output")
        ]

    @staticmethod
    def events(call, number):
        if call:
            item = {"type": "custom_tool_call", "name": call.tool, "input": call.arguments}
        else:
            content = [{"type": "output_text", "text": LAST_WORD}]
            item = {"type": "message", "role": "assistant", "content": content}
        return [
            {"type": "response.created", "response": {"id": f"resp_{number}"}},
            {"type": "response.output_item.done", "item": {**item, "call_id": f"call_{number}"}},
            {"type": "response.completed", "response": {"id": f"resp_{number}"}},
        ]


class Gemini:
    @staticmethod
    def tools(request):
        groups = request.get("tools", ())
        return [tool["name"] for group in groups for tool in group.get("functionDeclarations", ())]

    @staticmethod
    def results(request):
        parts = (part for content in request["contents"] for part in content["parts"])
        responses = (part["functionResponse"]["response"] for part in parts if "functionResponse" in part)
        return [response.get("output") or response.get("error", "") for response in responses]

    @staticmethod
    def events(call, number):
        part = {"functionCall": {"name": call.tool, "args": call.arguments}} if call else {"text": LAST_WORD}
        return [{"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]}]


APIS = {"/v1/messages": Anthropic, "/v1/responses": OpenAi, ":streamGenerateContent": Gemini}


class Model:
    def __init__(self, script):
        self.offered = set()
        self.finished = False
        self._script = script
        self._calls = []
        self._lock = threading.Lock()

    def answer(self, api, request):
        tools, results = api.tools(request), api.results(request)
        # A request with no tools is the client's own, for a title or a summary.
        if not tools:
            return api.events(None, "aside")
        with self._lock:
            self.offered.update(tools)
            # A request that is sent again gets the same answer, and does not move the script on.
            if len(results) == len(self._calls):
                self._calls.append(self._next_call(results[-1] if results else None))
            return api.events(self._calls[len(results)], len(results))

    def _next_call(self, result):
        try:
            return self._script.send(result)
        except StopIteration:
            self.finished = True
        except Exception:
            # To fail the request would only make the client try again, for minutes.
            traceback.print_exc()
        return None


@contextmanager
def serving(script):
    model = Model(script)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            path = self.path.partition("?")[0]
            api = next((api for ending, api in APIS.items() if path.endswith(ending)), None)
            if not api:
                self.send_error(404)
                return
            events = model.answer(api, json.loads(body))
            self.send_response(200)
            self.send_header("Content-Type", "text/event-stream")
            self.end_headers()
            for event in events:
                name = f"event: {event['type']}\n" if "type" in event else ""
                self.wfile.write(f"{name}data: {json.dumps(event)}\n\n".encode())

    with ThreadingHTTPServer(("127.0.0.1", PORT), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield model
        server.shutdown()
