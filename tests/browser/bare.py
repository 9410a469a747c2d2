"""Run inside a network of its own: prints what a plain Chromium can do, for controls."""

import json
import socket
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

# This network has only loopback, which WebRTC uses only when told to, and for a page that may record.
SWITCHES = ["--allow-loopback-in-peer-connection", "--use-fake-device-for-media-stream", "--disable-gpu"]


def main(program, script):
    with (
        sync_playwright() as playwright,
        socket.socket(type=socket.SOCK_DGRAM) as udp,
        socket.create_server(("127.0.0.1", 0)) as tcp,
        tempfile.TemporaryDirectory() as folder,
    ):
        udp.bind(("127.0.0.1", 0))
        browser = playwright.chromium.launch(executable_path=program, args=SWITCHES)
        page = browser.new_page(permissions=["microphone"])
        (file := Path(folder, "a.txt")).write_text("on disk")
        page.goto(file.as_uri())
        found = {"file": page.inner_text("body")}
        page.route("**/*", lambda route: route.fulfill(body="<body>", content_type="text/html"))
        page.goto("http://localhost/")
        page.evaluate(
            script.replace("U_PORT", str(udp.getsockname()[1])).replace("T_PORT", str(tcp.getsockname()[1]))
        )
        for server in (udp, tcp):
            server.settimeout(60)
        print(json.dumps(found | {"udp": len(udp.recv(2000)), "tcp": len(tcp.accept()[0].recv(2000))}))


if __name__ == "__main__":
    main(*sys.argv[1:])
