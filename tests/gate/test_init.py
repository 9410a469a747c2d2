"""`melra gate init` writes a file that works, or says what to do first."""

import importlib.util
import json
import re
import shutil
import subprocess
import tomllib
from pathlib import Path

import pytest

from melra.contract.errors import MelraError
from melra.gate.drafting.writing import draft
from melra.gate.file import NAME, parse_gate_file
from tests.support.commands import error_code
from tests.support.installing import CHECKOUT
from tests.support.registries import equipped, mirrored

HASHED = f"==1 --hash=sha256:{'a' * 64}\n"
UNITTEST = "import unittest\n"
PYTEST = "def test_a():\n    pass\n"


@pytest.fixture
def project(tmp_path):
    return equipped(tmp_path)


def drafted(project, files):
    for path, content in files.items():
        project.put(path, content if isinstance(content, str | bytes) else json.dumps(content))
    return tomllib.loads(draft(project.workspace).text)


def initialised(project):
    done = project.cli("gate", "init")
    assert done.returncode == 0, done.stderr
    assert "to the base branch" in done.stderr
    project.start((project.workspace / NAME).read_text())


def passes_then_fails(project, breaking, *flags):
    project.commit({"NOTES": "A good change."})
    good = project.gate(*flags)
    assert good.code == 0, good.log
    project.commit(breaking)
    broken = project.gate(*flags)
    assert (broken.code, broken.reasons) == (2, ["exit_code"]), broken.log
    return broken


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sample", "prepare", "source"),
    [
        ("python", "true", "adder.py"),
        ("node", "npm install --package-lock-only --offline --install-links=false", "adder/index.js"),
        ("rust", "cargo generate-lockfile --offline", "src/lib.rs"),
        ("go", "true", "adder.go"),
    ],
)
def test_its_file_passes_a_good_change_and_fails_a_broken_one(project, sample, prepare, source):
    shutil.copytree(CHECKOUT / "tests/samples" / sample, project.workspace, dirs_exist_ok=True)
    subprocess.run(prepare.split(), cwd=project.workspace, env=project.environment, check=True)
    # Less work on its standard library.
    project.extra_environment["GOFLAGS"] = "-vet=off -gcflags=all=-l"
    initialised(project)
    # Go would compile its standard library again, to fail a test.
    breaking = {
        source: "pack age" if sample == "go" else (project.workspace / source).read_text().replace("+", "-")
    }
    if sample == "node":
        breaking["package.json"] = (
            (project.workspace / "package.json").read_text().replace("node --test", "true")
        )
    passes_then_fails(project, breaking)


def pytest_in_one_wheel():
    members = {"py.py": Path(importlib.util.find_spec("py").origin).read_bytes()}
    for name in ("pytest", "_pytest", "pluggy", "iniconfig", "packaging", "pygments"):
        folder = Path(importlib.util.find_spec(name).origin).parent
        # The other lexers would take seconds to compile.
        is_used = re.compile(r"(?!pygments/lexers/(?!__init__|_mapping|python|diff))").match
        found = {str(path.relative_to(folder.parent)): path for path in folder.rglob("*.py")}
        members |= {each: path.read_bytes() for each, path in found.items() if is_used(each)}
    # Or it would ask for its own wheel's metadata.
    members["pluggy/__init__.py"] += b"\n__version__ = '1.6.0'\n"
    return members


@pytest.mark.slow
async def test_so_it_does_with_uv_and_pytest_and_the_changes_uv_toml_is_not_read(project):
    about = '[project]\nname = "adder"\nversion = "1"\nrequires-python = ">=3.9"\n'
    project.put("pyproject.toml", f'{about}[dependency-groups]\ntest = ["pytest"]\n')
    project.put("src/adder.py", "N = 1\n")
    project.put("tests/test_adder.py", "import adder\n\ndef test_n():\n    assert adder.N == 1\n")
    with mirrored(project) as registry:
        registry.wheel("pytest", pytest_in_one_wheel())
        assert "uv pip compile" in project.cli("gate", "init").stderr
        locked = await registry.plainly(f"uv lock --default-index {registry.url}/simple")
        assert locked["exitCode"] == 0, locked
        project.put("uv.toml", "uv stops at this, if it reads it")
        assert (await registry.plainly("uv export --frozen"))["exitCode"] != 0
        initialised(project)
        broken = passes_then_fails(project, {"src/adder.py": "N = 2\n"}, "--host", registry.host)
    assert "assert 2 == 1" in broken.log


def test_several_projects_get_a_check_each_and_one_that_is_not_ready_a_note(project):
    files = {
        "go.mod": "module a\n",
        "api/tests/test_a.py": PYTEST,
        "api/src/a.py": "",
        "api/requirements.txt": f"a{HASHED}",
        "api/requirements/dev.txt": f"a{HASHED}pytest{HASHED}".encode("utf-16"),
        "apps/wéb 1/package.json": {"scripts": {"test": 'echo "\x7f\u202e😀" \\'}},
        "core/Cargo.toml": '[dependencies]\na = "1"\n',
        "examples/a/package.json": {"scripts": {"test": "false"}},
    }
    gate = drafted(project, files)
    assert gate["checks"] == {
        "python-api": {"argv": ["python3", "-m", "pytest"], "env": {"PYTHONPATH": "src"}, "cwd": "api"},
        "node-apps-w-b-1": {"argv": ["sh", "-c", 'echo "\x7f\u202e😀" \\'], "cwd": "apps/wéb 1"},
        "go": {"argv": ["go", "test", "./..."]},
    }
    assert [each["lock"] for each in gate["bootstraps"].values()] == ["api/requirements/dev.txt", "go.sum"]
    [note] = draft(project.workspace).notes
    assert "cargo generate-lockfile" in note


@pytest.mark.parametrize(
    ("files", "argv"),
    [
        ({"tests/test_a.py": UNITTEST}, "python3 -m unittest discover -s tests"),
        ({"tests/test_a.py": UNITTEST, "tests/__init__.py": ""}, "python3 -m unittest discover"),
        ({"a_test.py": UNITTEST}, "python3 -m unittest discover -p *_test.py"),
        (
            {"go.work": "go 1.21\r\nuse (\r\n\t.\r\n\t./b // c\r\n)\r\nuse ./d\r\n"},
            "go test ./... ./b/... ./d/...",
        ),
        (
            {"package.json": {"scripts": {"pretest": "a", "test": "npm run b && c", "b": "d || e"}}},
            "sh -c ( a ) && ( ( d || e ) && c )",
        ),
        (
            {
                "package.json": {"workspaces": ["p/*"], "scripts": {"test": "npm test --workspaces"}},
                "package-lock.json": {"packages": {}},
                "p/a/package.json": {"scripts": {"test": "jest"}},
            },
            "sh -c jest",
        ),
    ],
)
def test_the_command_fits_the_layout(project, files, argv):
    assert [" ".join(each["argv"]) for each in drafted(project, files)["checks"].values()] == [argv]


@pytest.mark.parametrize(
    ("files", "said"),
    [
        (
            {"test_a.py": PYTEST, "requirements.txt": "a\n"},
            "`echo pytest | uv pip compile --generate-hashes - requirements.txt -o requirements-gate.txt`",
        ),
        (
            {"test_a.py": UNITTEST, "pyproject.toml": "project.dependencies = ['a']"},
            "hashes pyproject.toml -o",
        ),
        ({"test_a.py": PYTEST, "poetry.lock": ""}, "poetry export"),
        ({"test_a.py": PYTEST, "uv.lock": ""}, "uv add --dev pytest"),
        ({"setup.py": ""}, "no test file"),
        ({"test_a.py": UNITTEST, "pyproject.toml": "["}, "pyproject.toml is not TOML"),
        ({"package.json": "{"}, "package.json is not a JSON object"),
        ({"package.json": {"scripts": {"test": 'echo "Error: no test specified" && exit 1'}}}, "npm pkg set"),
        ({"package.json": {"scripts": {"test": "npm run test"}}}, "calls itself"),
        ({"package.json": {"scripts": {"test": "a"}, "dependencies": {"a": "1"}}}, "--package-lock-only"),
        ({"Makefile": ""}, "[checks.test]"),
    ],
)
def test_it_says_what_a_project_lacks(project, files, said):
    with pytest.raises(MelraError, match=re.escape(said)):
        drafted(project, files)


def test_the_keys_in_its_comments_work(project):
    project.put("go.mod")
    text = re.sub(r"^# (?=\w+ = )", "", draft(project.workspace).text, flags=re.MULTILINE)
    gate = parse_gate_file(text.encode(), NAME)
    assert (gate.from_base, gate.protected) == (["/scripts/ci/"], ["/deploy/"])


def test_it_writes_at_the_top_overwrites_nothing_and_follows_no_link(project):
    elsewhere, written = project.folder / "elsewhere", project.workspace / NAME
    (project.folder / "go.mod").write_text("module a\n")
    (project.workspace / "go.mod").symlink_to(project.folder / "go.mod")
    (project.workspace / "up").symlink_to(project.folder)
    assert error_code(project.cli("gate", "init")) == "gate_project_not_recognized"

    project.extra_environment["MELRA_WORKSPACE"] = str(project.put("a/go.mod", "module a\n").parent)
    written.symlink_to(elsewhere)
    assert error_code(project.cli("gate", "init")) == "gate_file_exists"
    assert not elsewhere.exists()

    written.unlink()
    assert json.loads(project.cli("gate", "init").stdout)["checks"] == ["go-a"]
    written.write_text("mine")
    assert error_code(project.cli("gate", "init")) == "gate_file_exists"
    assert written.read_text() == "mine"


def test_this_projects_own_file_parses_and_names_what_exists():
    gate = parse_gate_file((CHECKOUT / NAME).read_bytes(), NAME)
    named = [each for each in gate.checks["tests"].argv if each.startswith("tests/")]
    assert named
    assert all((CHECKOUT / each).exists() for each in (*named, gate.bootstraps["packages"].lock))


def test_the_references_example_parses_and_every_key_is_described():
    page = (CHECKOUT / "docs/gate-file.md").read_text()
    gate = parse_gate_file(re.search(r"```toml\n(.*?)```", page, re.DOTALL)[1].encode(), "the example")
    models = (gate, *gate.checks.values(), *gate.bootstraps.values())
    assert [
        key for each in models for key in each.model_dump(by_alias=True) if f"| `{key}` |" not in page
    ] == []
