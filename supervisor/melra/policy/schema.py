"""The policy file's JSON Schema, for editors."""

from melra.contract.canonical import JsonObject
from melra.contract.schema import flat_schema
from melra.policy import defaults
from melra.policy.model import Policy

_PATTERNS = "in gitignore syntax. Added to the defaults; `!pattern` takes one of those away."
_DESCRIPTIONS = {
    "$schema": "Where editors find this schema.",
    "preset": "Fills in defaults. `careful` asks before every change, `coding` only for what cannot be "
    "undone, and `ci` denies what `coding` would ask.",
    "version": "A name for this policy, which receipts record and grants can require.",
    "workspaceRoot": "The workspace, relative to this file, unless MELRA_WORKSPACE is set.",
    "mode": "The strictest of this, --mode and MELRA_MODE wins.",
    "unhinged": "The same as --unsafe-local: no policy, no approvals and no sandbox.",
    "mutations": "Whether changes need approval. `allow` covers only those that can be undone.",
    "approvals": "What becomes of whatever needs a person.",
    "allowedCommands": "Programs by name, or by exact path. `*` allows any.",
    "reservedEnvironment": "Globs for the variables that a request may not set.",
    "deniedTraits": "Deny commands that are known to do these things.",
    "capabilities": "Grants. If there are any, whatever none of them covers is denied.",
    "approvalTtlMs": "How long a challenge can be answered.",
    "notifyCommand": "A program and its arguments, run when a task needs a person. It gets the event as JSON "
    "on stdin, and an argument `{summary}` becomes one line about it.",
    "maxFileBytes": "The most that one read returns, or that one write or edit leaves.",
    "circuitBreaker": "Stop trying a target after so many failures in a row. A threshold of 0 turns it off.",
    "allowedDomains": "Hosts, with their subdomains, or groups such as `@pypi`. Under `careful` no other "
    "can be asked for; under `coding` and `ci` these need no approval.",
    "allowLocalhost": "Whether `hosts` may name this machine's own loopback.",
    "allowedAddresses": "Private addresses or networks, such as 10.1.0.0/16, that a host may lead to.",
    "credentials": "Secrets that the proxy adds to requests, and that no effect ever holds; and passwords "
    "that a browser may type.",
    "sandbox": "What effects can see and use.",
    "sandbox.backend": "`container` adds a container around each sandbox. `none` means no sandbox at all.",
    "sandbox.container": "For the backend `container`: the engine, and an image that it already has.",
    "sandbox.readOnly": "Folders outside the workspace that commands may read.",
    "sandbox.protected": f"Paths whose changes wait for a person, {_PATTERNS}",
    "sandbox.hidden": f"Paths that no effect may see, {_PATTERNS}",
    "sandbox.scratch": f"Folders of dependencies and build output, which are not undone, {_PATTERNS}",
    "sandbox.limits": "For each command. A `memoryBytes` of 0 lifts that limit.",
    "jail": "What `melra jail` gives the agent directly, with no approval and no receipt for each use.",
    "jail.hosts": "Hosts besides its model's, as for its other MCP servers.",
    "jail.credentials": "Names from `credentials`, which the jail's proxy adds for their hosts.",
    "jail.environment": "Variables to pass in as they are.",
    "journal": "How much of a workspace's history is kept for undo.",
    "taskRetention": "What `melra prune` keeps. Only the home's own policy sets it.",
    "memoryRetention": "What is removed from a scope of memory when more is put in it.",
    "memoryRetention.maxAgeDays": "How long a memory is kept once it has been superseded.",
    "memoryRetention.maxPerScope": "Past this many in a scope, a caller's oldest memories go. 0 is no limit.",
    "unsafeRealDisplay": "An X display of yours, such as `:0`, for `computer` effects in place of a private "
    "desktop. An agent sees all of it, and can ask to click and type there as you.",
    "popups": "Whether a window that a page opens stays, as a tab, or is closed at once.",
}


def policy_schema() -> JsonObject:
    schema = flat_schema(Policy)
    for path, description in _DESCRIPTIONS.items():
        node = schema
        for name in path.split("."):
            node = node["properties"][name]
        node["description"] = description
    for name in {name for preset in defaults.PRESETS.values() for name in preset}:
        # It depends on the preset.
        schema["properties"][name].pop("default", None)
    return {"$schema": "http://json-schema.org/draft-07/schema#", "title": "MELRA policy", **schema}
