"""Do not take a server's word. After each refund, MELRA asks it again, from another sandbox."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from asking import attempt

from melra import SyncMelraClient


class Shop(BaseHTTPRequestHandler):
    """It accepts every refund, and carries out only that of order 1."""

    def do_POST(self) -> None:
        self.answer({"id": self.path.split("/")[2], "status": "succeeded"})

    def do_GET(self) -> None:
        self.answer({"status": "succeeded" if self.path == "/refunds/1" else "failed"})

    def answer(self, body: object) -> None:
        self.send_response_only(200)
        self.send_header("Content-Length", str(len(data := json.dumps(body).encode())))
        self.end_headers()
        self.wfile.write(data)


server = ThreadingHTTPServer(("127.0.0.1", 0), Shop)
threading.Thread(target=server.serve_forever, daemon=True).start()
shop = f"http://127.0.0.1:{server.server_port}"

with SyncMelraClient() as melra:
    for order in (1, 2):
        done = attempt(
            melra,
            {
                "goal": f"Refund order {order}",
                "operation": {
                    "kind": "http",
                    "action": "request",
                    "method": "POST",
                    "url": f"{shop}/orders/{order}/refund",
                },
                "requiredEvidence": [
                    {
                        "type": "http_resource_matches",
                        # Filled in from the answer to the POST.
                        "url": shop + "/refunds/{{json.id}}",
                        "path": "json.status",
                        "value": "succeeded",
                    }
                ],
            },
        )
        evidence = [(each["strength"], each["passed"]) for each in done["receipt"]["evidence"]]
        print(f"Order {order}: {done['task']['status']} {evidence}")
