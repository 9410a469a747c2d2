"""The text of the test script, with npm's lock."""

import fnmatch
import json
import re
from typing import Any

from melra.contract.errors import MelraError
from melra.gate import locks
from melra.gate.drafting.parts import Folder, NotReady, Part, table

# One with arguments is left as it is.
_CALL = re.compile(
    r"(?P<before>^|&&|\|\||;)\s*(?:npm run(?:-script)?|(?:yarn|pnpm)(?: run)?) (?:-s |--silent )?"
    r"(?P<name>[\w:.-]+)\s*(?=$|&&|\|\||;)"
)
_RUNNERS = re.compile(r"\b(npm|yarn|pnpm|run-[sp]|turbo|lerna|nx|node --run)\b")
_OF_ALL_WORKSPACES = re.compile(r"npm (run |run-script )?test( --workspaces| -ws| --ws| --if-present)+")
_MAX_SCRIPT_CHARS = 4096
_MAX_DEPTH = 8


def draft(folder: Folder) -> Part | None:
    if not folder.has("package.json"):
        return None
    members = _workspaces(folder)
    script = _test_script(folder)
    has_own = script and not (members and _OF_ALL_WORKSPACES.fullmatch(script))
    scripts = {folder.path: script} if has_own else {each.path: _test_script(each) for each in members}
    if not (scripts := {path: each for path, each in scripts.items() if each}):
        raise NotReady('package.json has no test script. Add one: `npm pkg set scripts.test="node --test"`.')
    notes = [
        f"The test script in {path!r} calls a package manager, which reads the change's package.json. Spell "
        "that call out, or add package.json to `protected`."
        for path, each in scripts.items()
        if _RUNNERS.search(each)
    ]
    return Part(
        {path: {"argv": ["sh", "-c", each]} for path, each in scripts.items()},
        "The text of package.json's test script. With `npm test` here, a change could rewrite it.",
        _bootstrap(folder, members),
        notes,
    )


def _manifest(folder: Folder) -> dict[str, Any]:
    try:
        return dict(json.loads(folder.text("package.json")))
    except (ValueError, TypeError, RecursionError):
        raise NotReady(f"{folder.within('package.json')} is not a JSON object. Correct it.") from None


def _workspaces(folder: Folder) -> list[Folder]:
    listed = _manifest(folder).get("workspaces")
    listed = table(listed).get("packages", listed)
    if not isinstance(listed, list):
        return []
    patterns = [f"{str(each).removeprefix('./').rstrip('/')}/package.json" for each in listed]
    found = (path for path in folder.files() if any(_matches(path, each) for each in patterns))
    return [folder.below(f"{path}/..") for path in found if folder.has(path)]


def _matches(path: str, pattern: str) -> bool:
    return fnmatch.fnmatchcase(path, pattern) and ("**" in pattern or path.count("/") == pattern.count("/"))


def _test_script(folder: Folder) -> str:
    scripts = {
        name: text for name, text in table(_manifest(folder), "scripts").items() if isinstance(text, str)
    }

    def spelled(name: str, depth: int) -> str:
        def call(found: re.Match[str]) -> str:
            if found["name"] not in scripts:
                return found[0]
            return f"{found['before']} ( {spelled(found['name'], depth + 1)} ) "

        texts = [scripts[each].strip() for each in (f"pre{name}", name, f"post{name}") if scripts.get(each)]
        if depth <= _MAX_DEPTH:
            texts = [_CALL.sub(call, each).strip() for each in texts]
        # On lines of their own if need be, since one can end in a comment.
        closed = [f"( {each}{chr(10) if '#' in each else ' '})" for each in texts]
        whole = texts[0] + "\n" * ("#" in texts[0] and depth > 0) if len(texts) == 1 else " && ".join(closed)
        if depth > _MAX_DEPTH or len(whole) > _MAX_SCRIPT_CHARS:
            raise NotReady("Its test script is too long, or calls itself. Move it to a file.")
        return whole or "true"

    is_real = scripts.get("test", "").strip() and "no test specified" not in scripts["test"]
    return spelled("test", 0) if is_real else ""


def _bootstrap(folder: Folder, members: list[Folder]) -> dict[str, object] | None:
    for name in filter(folder.has, ("npm-shrinkwrap.json", "package-lock.json")):
        try:
            locks.npm_packages(folder.within(name), folder.text(name))
        except MelraError as error:
            raise NotReady(error.advice) from None
        return {"kind": "npm", "lock": folder.within(name)}
    kinds = ("dependencies", "devDependencies", "optionalDependencies", "peerDependencies")
    if members or any(_manifest(folder).get(kind) for kind in kinds):
        raise NotReady("The gate installs from npm's lock. Make one with `npm install --package-lock-only`.")
    return None
