"""What all commands share: help, usage errors, odd streams, and no tracebacks."""

import os
import re
import subprocess
import sys

import pytest

import melra
from tests.support.commands import error_code, printed
from tests.support.site import MELRA, file, request

COMMANDS = ("serve", "run", "approve", "resolve", "inspect", "export", "verify", "key", "policy", "demo")


def in_shell(site, script):
    argv = ["sh", "-c", script, MELRA]
    return subprocess.run(argv, env=site.environment, input="", capture_output=True, text=True)


def patched(site, patch, *arguments):
    code = f"import sys; from melra.cli.main import main; {patch}; main()"
    argv = [sys.executable, "-c", code, *arguments]
    return subprocess.run(argv, env=site.environment, capture_output=True, text=True)


@pytest.mark.parametrize("spelling", ["version", "--version"])
def test_version_prints_the_version_and_makes_no_home(site, spelling):
    done = site.cli(spelling)
    assert (done.returncode, done.stdout) == (0, f"{melra.__version__}\n")
    assert not site.home.exists()


@pytest.mark.parametrize("arguments", [[], ["--help"], ["help"]], ids=str)
def test_help_describes_every_command(site, arguments):
    done = site.cli(*arguments)
    assert done.returncode == 0
    for name in COMMANDS:
        assert re.search(rf"\b{name} +[A-Z]\w+", done.stdout), name


def test_help_on_a_command_lists_its_flags(site):
    assert "--not-applied" in site.cli("help", "resolve").stdout


@pytest.mark.parametrize(
    "arguments",
    [
        ["nonsense"],
        ["help", "nonsense"],
        ["policy", "nonsense"],
        ["run", "--nonsense"],
        ["verify", "--nonsense"],
        ["version", "extra"],
        ["run", "--request"],
        ["run", "--request", "a", "--task", "b"],
        ["inspect"],
        ["approve", "a", "--yes", "--deny"],
        ["resolve", "a"],
        ["resolve", "a", "--applied", "--not-applied"],
        ["export"],
        ["export", "a", "--all"],
        ["export", "a", "--owner", "uid:0"],
        ["verify", "--key", ""],
        ["export", "--all", "--owner="],
        ["run", "--mode", ""],
    ],
    ids=" ".join,
)
def test_a_misused_command_says_so_and_does_nothing(site, arguments):
    done = site.cli(*arguments)
    assert (error_code(done), done.stdout) == ("usage", "")
    assert not site.home.exists()


@pytest.mark.parametrize(
    "arguments", [["inspect"], ["export"], ["approve"], ["resolve", "--applied"], ["run", "--task"]], ids=str
)
def test_a_missing_store_is_told_from_a_missing_task(site, arguments):
    assert error_code(site.cli(*arguments, "abc")) == "store_not_found"
    assert not site.home.exists()
    site.cli("key")
    assert error_code(site.cli(*arguments, "abc")) == "task_not_found"


@pytest.mark.parametrize(
    ("arguments", "variables", "code"),
    [
        (["run", "--mode", "enforce"], {}, "deployment_mode_unknown"),
        (["--mode", "enforced", "--unsafe-local", "run"], {}, "enforced_mode_refuses_unsafe_local"),
        (["run"], {"MELRA_UNHINGED": "maybe"}, "setting_invalid:MELRA_UNHINGED"),
        (["run"], {"MELRA_PAYLOAD_KEY": "short"}, "payload_key_invalid"),
        (["serve"], {"MELRA_HARNESS_TOOLS": "maybe"}, "setting_invalid:MELRA_HARNESS_TOOLS"),
        (["serve"], {"MELRA_WORKSPACE": "/dev/null/none"}, "workspace_not_found"),
        (["serve"], {"MELRA_POLICY": "/dev/null/none"}, "policy_not_found"),
        (["key"], {"MELRA_HOME": "/dev/null/none"}, "key_storage_failed"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_setting_has_a_code(site, arguments, variables, code):
    site.extra_environment |= variables
    done = site.cli(*arguments, stdin=request(file("list", ".")))
    assert (error_code(done), done.stdout) == (code, "")


def test_a_damaged_store_has_a_code(site):
    site.cli("key")
    (site.home / "melra.sqlite").write_bytes(b"not a database" * 100)
    assert error_code(site.cli("verify")) == "store_corrupt"


def test_an_error_that_quotes_a_name_stays_one_harmless_line(site):
    done = site.cli("run", "--request", os.fsdecode(b"a\nmelra: done\x1b[2J\xff"))
    assert error_code(done) == "request_not_found"
    assert r"a\nmelra: done\u001b[2J\udcff" in done.stderr


def test_paths_are_utf_8_in_any_locale(site):
    site.extra_environment |= {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    site.put("café.txt", "hello")
    assert printed(site.cli("run", stdin=request(file("read", "café.txt"))))["output"]["content"] == "hello"


def test_a_closed_stdin_is_an_empty_request(site):
    assert error_code(in_shell(site, '"$0" run <&-')) == "request_malformed"


def test_closed_outputs_do_not_stop_a_command(site):
    assert in_shell(site, '"$0" key >&- 2>&-').returncode == 0
    assert printed(site.cli("verify"))["verified"]


def test_a_full_disk_under_stdout_is_an_error(site):
    assert error_code(in_shell(site, '"$0" key >/dev/full')) == "os_error"


def test_a_reader_that_has_gone_ends_the_command_quietly(site):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "wb") as stdout:
        done = subprocess.run([MELRA, "key"], env=site.environment, stdout=stdout, stderr=subprocess.PIPE)
    assert (done.returncode, done.stderr) == (1, b"")


def test_another_system_is_told_to_use_a_linux_vm(site):
    done = patched(site, "sys.platform = 'darwin'", "key")
    assert error_code(done) == "platform_unsupported"
    assert "Lima" in done.stderr


def test_a_fault_in_melra_shows_its_traceback_only_on_request(site):
    patch = "import melra.store.home as home; home.find_home = None"
    assert error_code(patched(site, patch, "key")) == "internal_error"
    site.extra_environment["MELRA_DEBUG"] = "1"
    assert "Traceback" in patched(site, patch, "key").stderr
