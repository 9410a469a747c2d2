"""Every example runs as a user's would: on the installed packages, with no settings and only loopback."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.clients_real.user import OFFLINE_USER
from tests.sdks.packages import NODE, made_once, prepared, tsc
from tests.support.installing import CHECKOUT, run
from tests.support.sandboxes import on_altered_host
from tests.support.site import SYSTEM_PATH
from tests.support.web import serving

pytestmark = pytest.mark.slow

EXAMPLES = CHECKOUT / "examples"
NOTE = {"NOTE.md": "Hello\n"}
YES = "y\n" * 5
# What each is typed, what it must print, and the files that it must leave.
RUNS = {
    "python/files.py": (
        YES,
        ["verified_success", "created NOTE.md", "task_not_executable:verified_success"],
        NOTE,
    ),
    "python/commands.py": (YES, ["git exited with 0", "The job said ping"], {}),
    "python/memory.py": (YES, ["staging: Listens on port 8443"], {}),
    "python/system.py": ("", ["Preset: careful", "Platform: linux"], {}),
    "python/undo.py": (
        YES,
        ["Exists: False Undoable: True", "Back: A week's work"],
        {"draft.txt": "A week's work"},
    ),
    "python/verification.py": (
        YES,
        ["1: verified_success [('independent', True)]", "2: partial [('independent', False)]"],
        {},
    ),
    "python/workflow.py": ("beta\ny\n", ["verified_complete"], {"CHANNEL": "beta"}),
    "python/computer.py": (YES, ["('page_contains', True)"], {"desktop.png": "a PNG"}),
    "python/mcp_sdk.py": (YES, ["Allow?", "verified_success"], NOTE),
    "langchain/agent.py": (YES, ["Allow?", "write_file verified_success"], NOTE),
    "openai-agents/agent.py": ("", ["verified_success", "blocked path_outside_workspace"], NOTE),
    "typescript/files.ts": ("y\n", ["verified_success", "created NOTE.md"], NOTE),
    "typescript/mcp-sdk.ts": ("y\n", ["Allow?", "verified_success"], NOTE),
    "typescript/vercel-ai.ts": ("y\n", ["Allow?", "write_file verified_success"], NOTE),
}
WITH_A_URL = {
    "python/web_request.py": (["200 '<h1>Open today", "Reached ['127.0.0.1"], {}),
    "python/browser.py": (["Open today", "/next.html'"], {"page.png": "a PNG"}),
}
# They need extras, which the checkout's environment has and the wheel's lacks.
WITH_EXTRAS = ("python/browser.py", "python/computer.py")


@pytest.fixture(scope="module")
def compiled(app, tmp_path_factory):
    """The TypeScript examples, type-checked. Their own packages lie a folder above the SDK."""

    def compile_in(folder):
        (folder / "node_modules").symlink_to(prepared("typescript") / "node_modules")
        shutil.copytree(
            EXAMPLES / "typescript",
            project := folder / "project",
            ignore=shutil.ignore_patterns("node_modules"),
        )
        (project / "node_modules").mkdir()
        (project / "node_modules" / "melra-sdk").symlink_to(app / "node_modules" / "melra-sdk")
        run(project, *tsc())

    return made_once(tmp_path_factory, "typescript-examples", compile_in) / "project"


@pytest.fixture
def example(request, site, venv):
    def ran(name, typed, *arguments):
        """One that is given an address shares this test's loopback. Any other has a network of its own."""
        folder, _, program = name.partition("/")
        programs = Path(sys.executable).parent if name in WITH_EXTRAS else venv
        if folder == "typescript":
            argv = [NODE, (request.getfixturevalue("compiled") / program).with_suffix(".js")]
        else:
            python = (
                programs / "python" if folder == "python" else prepared(folder) / "venv" / "bin" / "python"
            )
            argv = [python, shutil.copytree(EXAMPLES / folder, site.folder / folder) / program, *arguments]
        return subprocess.run(
            argv if arguments else on_altered_host(OFFLINE_USER, *argv),
            cwd=site.workspace,
            env={"PATH": f"{programs}:{SYSTEM_PATH}", "HOME": str(site.user_home)},
            input=typed,
            capture_output=True,
            text=True,
        )

    return ran


def files_in(site):
    found = {each.name: each.read_bytes() for each in site.workspace.iterdir() if each.is_file()}
    return {
        name: "a PNG" if data.startswith(b"\x89PNG\r\n") else data.decode() for name, data in found.items()
    }


def assert_printed(done, wanted):
    assert done.returncode == 0, done.stdout + done.stderr
    assert all(each in done.stdout for each in wanted), done.stdout + done.stderr


@pytest.mark.parametrize("name", RUNS)
def test_an_example_does_what_it_says(example, site, name):
    typed, printed, files = RUNS[name]
    assert_printed(example(name, typed), printed)
    assert files_in(site) == files


@pytest.mark.parametrize("name", WITH_A_URL)
def test_an_example_reaches_a_site(example, site, name):
    printed, files = WITH_A_URL[name]
    (site.folder / "index.html").write_text('<h1>Open today</h1><a href="next.html">Next</a>')
    (site.folder / "next.html").write_text("Closed tomorrow")
    with serving(site.folder) as server:
        assert_printed(example(name, YES, f"http://127.0.0.1:{server.server_port}/index.html"), printed)
    assert files_in(site) == files


def test_a_model_changes_nothing_when_nobody_says_yes(example, site):
    assert_printed(example("typescript/vercel-ai.ts", ""), ["write_file cancelled"])
    assert files_in(site) == {}


def test_every_example_is_run_and_is_in_the_readme():
    found = {
        str(each.relative_to(EXAMPLES)) for each in EXAMPLES.glob("*/*") if each.suffix in (".py", ".ts")
    }
    assert found - {"python/asking.py", "typescript/asking.ts"} == {*RUNS, *WITH_A_URL}
    readme = (EXAMPLES / "README.md").read_text()
    assert [name for name in found if f"]({name})" not in readme] == []


def test_no_lock_names_a_registry():
    locks = [CHECKOUT / "sdk-ts" / "package-lock.json", EXAMPLES / "typescript" / "package-lock.json"]
    assert [each for each in locks if '"resolved"' in each.read_text()] == []
    assert [each for each in EXAMPLES.glob("*/requirements.txt") if "://" in each.read_text()] == []
