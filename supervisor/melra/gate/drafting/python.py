"""pytest or unittest, from uv.lock or from requirements with hashes."""

import os
import re
import shlex
from contextlib import suppress

from melra.contract.errors import MelraError
from melra.gate import locks
from melra.gate.drafting.parts import Folder, NotReady, Part, table

_LOCK = "requirements-gate.txt"
_MANIFESTS = ("pyproject.toml", "setup.py", "setup.cfg")
_TEST = re.compile(r"(.*/)?(test[^/]*|[^/]*_test)\.py")
_REQUIREMENTS = re.compile(r".*requirements.*\.(txt|lock)")
_TESTS_READ = 200


def draft(folder: Folder) -> Part | None:
    listed = [*folder.names(), *(f"requirements/{name}" for name in folder.below("requirements").names())]
    requirements = [name for name in listed if _REQUIREMENTS.fullmatch(name) and folder.has(name)]
    near = [*folder.names(), *folder.below("tests").names(), *folder.below("test").names()]
    if not (folder.has(*_MANIFESTS) or requirements or any(map(_TEST.fullmatch, near))):
        return None
    if not (tests := [path for path in folder.files() if _TEST.fullmatch(path) and folder.has(path)]):
        raise NotReady("It has no test file, such as tests/test_a.py. Write one.")
    texts = [folder.text(path) for path in tests[:_TESTS_READ]]
    needs_pytest = any(
        re.search(r"^\s*(import|from) pytest|^(async )?def test_", text, re.MULTILINE) for text in texts
    ) or not any("unittest" in text or "TestCase" in text for text in texts)

    lock, has_pytest, sources = _from_uv(folder) if folder.has("uv.lock") else _hashed(folder, requirements)
    if (needs_pytest and not has_pytest) or (not lock and _has_dependencies(folder, requirements)):
        raise NotReady(_how_to_lock(folder, requirements, needs_pytest=needs_pytest))
    runner = ["pytest"] if has_pytest else ["unittest", "discover", *_start(folder, tests)]
    check: dict[str, object] = {"argv": ["python3", "-m", *runner]}
    if sources := [*dict.fromkeys(["src"] * folder.has_folder("src") + sources)]:
        check["env"] = {"PYTHONPATH": ":".join(sources)}
    remark = (
        "The project is not installed, since that would run its build code. It is imported from the tree."
    )
    return Part({folder.path: check}, remark, {"kind": "python", **lock} if lock else None)


def _from_uv(folder: Folder) -> tuple[dict[str, object], bool, list[str]]:
    """The bootstrap's keys, whether it brings pytest, and where the workspace's other packages are."""
    listed = folder.toml("uv.lock").get("package")
    sources: list[str] = []
    ways: list[dict[str, object]] = []
    for package in map(table, listed if isinstance(listed, list) else ()):
        source = table(package, "source")
        place = source.get("editable") or source.get("virtual") or source.get("directory")
        if not isinstance(place, str):
            continue
        if place != ".":
            sources.append(f"{place}/src" if folder.has_folder(f"{place}/src") else place)
        ways += [{}] * _brings_pytest(package.get("dependencies"))
        for key, name in (("groups", "dev-dependencies"), ("extras", "optional-dependencies")):
            ways += [{key: [each]} for each, needs in table(package, name).items() if _brings_pytest(needs)]
    # One for tests is likelier to be small, and to have wheels.
    way = min(ways, key=lambda each: "test" not in str(each), default={})
    return {"lock": folder.within("uv.lock"), **way}, bool(ways), sources


def _brings_pytest(needs: object) -> bool:
    names = (str(table(each).get("name")) for each in needs) if isinstance(needs, list) else ()
    return any(name.partition("-")[0] == "pytest" for name in names)


def _hashed(folder: Folder, requirements: list[str]) -> tuple[dict[str, object], bool, list[str]]:
    found = []
    for name in requirements:
        with suppress(MelraError):
            if pinned := locks.pinned_requirements(name, folder.text(name)):
                has_pytest = bool(re.search(r"^pytest ?==", pinned, re.MULTILINE | re.IGNORECASE))
                found.append((name == _LOCK, has_pytest, "doc" not in name, pinned.count("\n"), name))
    if not found:
        return {}, False, []
    _, has_pytest, _, _, name = max(found)
    return {"lock": folder.within(name)}, has_pytest, []


def _has_dependencies(folder: Folder, requirements: list[str]) -> bool:
    project = folder.toml("pyproject.toml")
    return bool(
        table(project, "project").get("dependencies")
        or table(project, "tool", "poetry", "dependencies").keys() - {"python"}
        or any("install_requires" in folder.text(name) for name in ("setup.py", "setup.cfg"))
        or any(re.search(r"^[ \t]*\w", folder.text(name), re.MULTILINE) for name in _for_tests(requirements))
    )


def _for_tests(requirements: list[str]) -> list[str]:
    return [name for name in requirements if "doc" not in name and name != _LOCK]


def _how_to_lock(folder: Folder, requirements: list[str], *, needs_pytest: bool) -> str:
    if folder.has("uv.lock"):
        return "Its tests need pytest, which uv.lock lacks. Run `uv add --dev pytest`."
    if folder.has("poetry.lock"):
        command = f"poetry export --all-groups --output {_LOCK}"
    else:
        declares = ["pyproject.toml"] if table(folder.toml("pyproject.toml"), "project") else []
        declares = declares or [name for name in ("setup.py", "setup.cfg") if folder.has(name)][:1]
        sources = shlex.join(["-"] * needs_pytest + declares + _for_tests(requirements))
        command = f"{'echo pytest | ' * needs_pytest}uv pip compile --generate-hashes {sources} -o {_LOCK}"
    return f"It has no lock with hashes{' that holds pytest' * needs_pytest}. Make one with `{command}`."


def _start(folder: Folder, tests: list[str]) -> list[str]:
    """unittest looks only into packages, and before Python 3.12 it passes when it has found nothing."""
    first = os.path.dirname(tests[0])
    pattern = [] if os.path.basename(tests[0]).startswith("test") else ["-p", "*_test.py"]
    above = first
    while above and folder.has(f"{above}/__init__.py"):
        above = os.path.dirname(above)
    return [*(["-s", above] if above else []), *pattern]
