"""Verification with no gate file, by real `just`, uv and npm."""

import hashlib
import json
from pathlib import Path

import pytest

from tests.egress.test_tools import put

PLAN = "verification-plan *arguments:\n    @echo 'Minimum final gate: just {}'\n"


def justfile(script, gate="check-fast"):
    return PLAN.format(gate) + f"{gate}:\n    @{script}\n"


def failure(checked):
    return checked.state, checked.facts["failure"].partition(":")[0]


async def test_the_plan_sees_the_worktree_as_it_is_and_picks_the_gate(equipped):
    recipes = (
        "verification-plan flag base:\n"
        "    @git rev-parse --verify --quiet main\n"
        "    @git diff --name-only {{base}} | grep -q code && g=check-fast || g=check-docs; "
        'echo "Minimum final gate: just $g"\n'
        "check-docs:\n    @cat notes; touch made\n"
        "check-fast:\n    @git branch --show-current; git status --short; echo Broken >&2; exit 3\n"
    )
    equipped.branch_off({"justfile": recipes, "code": "1"}).put("notes", "Not committed.\n")
    checked = await equipped.check()
    assert (checked.state, checked.stdout) == ("passed", "Not committed.\n"), checked
    assert len(checked.facts.pop("receipts")) == 2
    assert checked.facts == {
        "selectedGate": "check-docs",
        "command": ["uv", "run", "just", "check-docs"],
        "exitCode": 0,
        "stdoutSha256": hashlib.sha256(b"Not committed.\n").hexdigest(),
        "stderrSha256": hashlib.sha256(b"").hexdigest(),
    }
    assert equipped.status == "?? notes\n"

    equipped.git("update-index", "--assume-unchanged", "code")
    equipped.put("code", "2")
    checked = await equipped.check()
    assert (*failure(checked), checked.facts["exitCode"]) == ("failed", "exit_code", 3)
    assert (checked.stdout, checked.stderr[:7]) == ("lane\n M code\n?? notes\n", "Broken\n")


async def test_the_digest_is_of_the_whole_stream(equipped):
    checked = await equipped.branch_off({"justfile": justfile("seq 200000")}).check()
    whole = "".join(f"{number}\n" for number in range(1, 200_001))
    assert checked.facts["stdoutSha256"] == hashlib.sha256(whole.encode()).hexdigest()
    assert checked.stdout != whole
    assert checked.stdout[-32768:] == whole[-32768:]


async def test_recipes_imports_modules_and_their_scripts_are_the_bases(equipped):
    top = "set allow-duplicate-recipes\nimport 'ci/plan.just'\nimport? 'local.just'\nmod tools\n"
    base = {
        "Justfile": Path("ci/top"),
        "ci/top": top + "check-fast:\n    @just tools::run\n    @uv run ci/test.py\n    @./ci/more\n",
        "ci/plan.just": PLAN.format("check-fast"),
        "tools/mod.just": "run:\n    @sh own.sh\n",
        "tools/own.sh": "echo module",
        "ci/test.py": "print('python')",
        "ci/more": "#!/bin/sh\necho program; test ! -e local.just; cat README",
    }
    equipped.branch_off(base)
    equipped.commit({"ci/top": justfile("true"), "ci/plan.just": "", "tools/mod.just": "run:\n"})
    for path in ("tools/own.sh", "ci/test.py", "ci/more", "README", "local.just", "tools.just", "jUstfile"):
        equipped.put(path, "# The writer's.\n")
    checked = await equipped.check()
    assert (checked.state, checked.stdout) == ("passed", "module\npython\nprogram\n# The writer's.\n"), (
        checked
    )
    assert "Taken from the base, and not as the writer has them: 'ci/more'" in checked.stderr


async def test_a_just_in_the_worktree_counts_only_if_the_user_has_none(equipped):
    equipped.branch_off({"justfile": justfile("false")})
    equipped.uv("venv")
    equipped.put(".venv/bin/just", "#!/bin/sh\necho 'Minimum final gate: just check-docs'", 0o755)
    assert (await equipped.check()).state == "failed"
    (equipped.folder / "tools/just").unlink()
    assert (await equipped.check()).state == "passed"


async def test_hidden_files_and_the_repositorys_settings_stay_out_of_sight(equipped):
    equipped.use_preset("coding", sandbox={"hidden": ["private/"]})
    script = "cat .env .env.test private/* notes; git config --list | grep -i token; true"
    equipped.branch_off({"justfile": justfile(script), ".env.test": "committed\n", "private/a": "too\n"})
    equipped.git("config", "own.token", "1")
    for path in (".env", ".env.test", "private/key", "notes"):
        equipped.put(path, f"{path}\n")
    assert (await equipped.check()).stdout == "committed\ntoo\nnotes\n"


@pytest.mark.parametrize(
    ("plan", "expected"),
    [
        ("exit 1", ("failed", "exit_code")),
        ("echo Nothing", ("preflight_failed", "verification_plan_invalid")),
        ("echo Minimum final gate: just deploy", ("preflight_failed", "verification_plan_invalid")),
        (
            "yes Minimum final gate: just check-docs | head -2",
            ("preflight_failed", "verification_plan_invalid"),
        ),
    ],
)
async def test_a_plan_must_name_one_known_gate(equipped, plan, expected):
    equipped.branch_off({"justfile": f"verification-plan *a:\n    @{plan}\ndeploy:\ncheck-docs:\n"})
    checked = await equipped.check()
    assert failure(checked) == expected
    assert checked.facts["command"] == ["uv", "run", "just", "verification-plan", "--base", equipped.base]


async def test_uv_is_looked_for_in_the_users_local_programs_too(equipped):
    equipped.branch_off({"justfile": justfile("true")})
    (local := equipped.user_home / ".local/bin").mkdir(parents=True)
    (equipped.folder / "tools/uv").rename(local / "uv")
    assert (await equipped.check()).state == "passed"
    (few := equipped.folder / "few").mkdir()
    for name in ("git", "bwrap"):
        (few / name).symlink_to(f"/usr/bin/{name}")
    equipped.extra_environment["PATH"] = str(few)
    (local / "uv").unlink()
    assert failure(await equipped.check()) == ("preflight_failed", "terminal_command_not_found")


async def test_overrunning_is_timed_out_and_cancelling_leaves_nothing(equipped):
    equipped.branch_off({"justfile": justfile("sleep 1003")})
    checked = await equipped.check(timeout_seconds=0.5)
    assert (*failure(checked), "exitCode" in checked.facts) == ("timed_out", "timed_out", False)
    await equipped.require_clean_cancellation(1003)


@pytest.mark.slow
async def test_the_web_is_bootstrapped_only_when_it_is_needed_and_allowed(equipped, registry):
    code, scripts = "#!/usr/bin/env node\nconsole.log('compiled');\n", {"postinstall": registry.trap}
    entry = registry.npm_package("tiny", code, scripts=scripts, bin={"tsc": "index.js"})
    manifest = {"dependencies": {"tiny": "1.0.0"}}
    packages = {
        "": manifest,
        "node_modules/tiny": entry | {"bin": {"tsc": "index.js"}, "hasInstallScript": True},
    }
    equipped.branch_off({"justfile": justfile(f"{registry.trap}; web/node_modules/.bin/tsc")})
    equipped.put("web/package.json", json.dumps(manifest))
    equipped.put("web/package-lock.json", json.dumps({"lockfileVersion": 3, "packages": packages}))

    assert failure(await equipped.check()) == ("preflight_failed", "web_bootstrap_required")
    checked = await equipped.check(bootstrap_web=True)
    assert (checked.state, checked.stdout) == ("passed", "compiled\n"), checked
    assert registry.asked == ["/tiny/-/tiny-1.0.0.tgz"]
    assert not (equipped.workspace / "web/node_modules").exists()
    equipped.put("web/node_modules/.bin/tsc", "#!/bin/sh\necho installed", 0o755)
    assert (await equipped.check()).stdout == "installed\n"


@pytest.mark.slow
async def test_a_python_lock_is_installed_and_in_uvs_cache_for_the_offline_gate(equipped, registry):
    path, lock = "tools/requirements.lock", registry.wheel("tiny", {"tiny.py": "print('loaded')\n"})
    put(equipped.user_home / ".config/uv/uv.toml", f'index-url = "{registry.url}/simple"\n')
    target = f"/gate-home/python-bootstrap/{hashlib.sha256(path.encode()).hexdigest()}"
    script = f"python3 {target}/tiny.py && uv run --with-requirements {path} python -c 'import tiny'"
    equipped.branch_off(
        {"justfile": justfile(script), path: lock.replace(" --", " \\\n    --") + "  # via x\n"}
    )
    equipped.uv("venv")

    assert (await equipped.check()).state == "failed"
    checked = await equipped.check(python_locks=[path, path])
    assert (checked.state, checked.stdout) == ("passed", "loaded\nloaded\n"), checked
    registry.wheel("tiny", {"tiny.py": "other = 1"})
    checked = await equipped.check(python_locks=[path])
    assert failure(checked) == ("preflight_failed", "gate_bootstrap_failed")
    assert "mismatch" in checked.stderr


async def test_a_python_lock_must_be_the_bases_and_hold_only_pins(equipped):
    entry = f"tiny==1.0 --hash=sha256:{'a' * 64}\n"
    locks = {
        "edited": entry,
        "linked": Path("../edited/requirements.lock"),
        "empty": "# Nothing.\n",
        "loose": "tiny==1.0\n",
        "option": f"--index-url https://other.invalid\n{entry}",
    }
    files = {f"{name}/requirements.lock": content for name, content in locks.items()}
    equipped.branch_off(files | {"justfile": justfile("true")})
    equipped.commit(dict.fromkeys(("edited/requirements.lock", "new/requirements.lock"), entry * 2))
    for path in (*files, "new/requirements.lock"):
        assert failure(await equipped.check(python_locks=[path])) == ("preflight_failed", "gate_lock_refused")
