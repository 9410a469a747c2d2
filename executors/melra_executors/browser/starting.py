"""Start Chromium, or attach to the operator's."""

from __future__ import annotations

import json
import os
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from playwright.async_api import BrowserContext, Error, Playwright

from melra_executors.browser import scripts
from melra_executors.browser.confining import OURS, write_launcher
from melra_executors.browser.refusals import in_short
from melra_executors.failure import Failure

if TYPE_CHECKING:
    from melra_executors.pipe import Message

RECORDING = f"{OURS}/recording.har"
DOWNLOADS = "/tmp/downloads"
_START_MS = 90_000


async def start(playwright: Playwright, setup: Message, proxy_port: int) -> BrowserContext:
    for name, source in scripts.ENGINES.items():
        await playwright.selectors.register(name, source, content_script=True)
    try:
        if setup["attach"]:
            return await _attach(playwright, *setup["attach"])
        context = await _launch(playwright, setup, proxy_port)
        if setup["replay"]:
            await context.route_from_har(setup["replay"], not_found="abort")
    except Error as error:
        raise Failure(
            "browser_start_failed",
            f"No browser could be had: {in_short(error)}",
            "The operator can check MELRA_BROWSER and the settings that start with it.",
        ) from None
    return context


async def _attach(playwright: Playwright, endpoint: str, index: int) -> BrowserContext:
    browser = await playwright.chromium.connect_over_cdp(endpoint, no_defaults=True, timeout=_START_MS)
    if not -len(browser.contexts) <= index < len(browser.contexts):
        raise Error(f"it has no context {index}")
    return browser.contexts[index]


def _manage(settings: Message) -> None:
    os.makedirs(f"{OURS}/policies/managed")
    with open(f"{OURS}/policies/managed/melra.json", "x") as file:
        json.dump(settings, file)


async def _launch(playwright: Playwright, setup: Message, proxy_port: int) -> BrowserContext:
    _manage(setup["settings"])
    of_the_process: dict[str, Any] = {
        "executable_path": write_launcher(setup),
        "args": setup["switches"],
        "downloads_path": DOWNLOADS,
        "timeout": _START_MS,
    }
    # Chromium would otherwise go round the proxy for loopback, and find only the sandbox's own.
    of_pages: dict[str, Any] = {
        "proxy": {"server": f"http://127.0.0.1:{proxy_port}", "bypass": "<-loopback>"}
    }
    if setup["record"] or setup["replay"]:
        # What a worker answers is neither recorded nor replayed.
        of_pages["service_workers"] = "block"
    if setup["record"]:
        of_pages |= {"record_har_path": RECORDING, "record_har_content": "embed"}
    if not (profile := setup["profile"]):
        # The process itself has no proxy, and so no network.
        return await (await playwright.chromium.launch(**of_the_process)).new_context(**of_pages)
    # The supervisor holds the real lock. Chromium's names a process of a sandbox that has gone.
    for name in ("SingletonLock", "SingletonSocket", "SingletonCookie"):
        with suppress(OSError):
            os.unlink(f"{profile}/{name}")
    return await playwright.chromium.launch_persistent_context(profile, **of_the_process, **of_pages)
