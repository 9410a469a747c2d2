"""What a job sees of the workspace, and what it, or a command with `writes`, can change directly."""

import os
import socket

import pytest

from tests.support.jobs import start, started
from tests.support.site import file, sh

# Runs each line that it is sent, and says how that went.
SERVANT = 'while read -r line; do (eval "$line") 2>&1; echo "=$?"; done'
CONNECT = "python3 -c \"import socket; socket.socket(socket.AF_UNIX).connect('%s')\""
SPY = "echo up; while ! grep -rhs secret .; do :; done; sleep %s"


async def servant(agent, **fields):
    job = await started(agent, SERVANT, interactive=True, **fields)

    async def works(line):
        await job.ask("send", input=line)
        return (await job.says("=")).endswith("=0\n")

    return job, works


def save(site, path, content):
    site.put("../saving", content).replace(site.workspace / path)


@pytest.mark.parametrize(
    ("preset", "statuses"),
    [
        ("careful", ["awaiting_approval"] * 5),
        ("coding", ["planned"] * 3 + ["awaiting_approval"] * 2),
        ("ci", ["planned"] * 3 + ["policy_blocked"] * 2),
    ],
)
async def test_each_preset_asks_for_what_cannot_be_undone(site, preset, statuses):
    site.use_preset(preset, allowedCommands=["*"])
    job = start("") | {"command": "python3", "args": []}
    operations = [job, *(job | {"writes": [path]} for path in ("node_modules", ".next/cache", "out"))]
    async with site.kernel() as agent:
        tasks = [await agent.plan(each) for each in (*operations, job | {"action": "run", "writes": ["out"]})]
        assert [task["status"] for task in tasks] == statuses
        assert list(site.workspace.iterdir()) == []
        if preset == "careful":
            receipt = (await agent.execute(tasks[0]))["receipt"]
            assert (receipt["footprint"]["direct"], receipt["undoable"]) == (["."], False)


async def test_a_job_sees_live_files_and_writes_only_scratch_and_its_writes(site):
    site.put("node_modules/a/index.js"), site.put("src/main.py", "old")
    async with site.kernel() as agent:
        job, works = await servant(agent, writes=["out", "logs/run.log", "conf.d/", ".next"])
        assert await works("touch node_modules/b out/a conf.d/a .next/a && echo line >> logs/run.log")
        assert (site.workspace / "logs/run.log").read_text() == "line\n"
        assert not await works("touch new || touch src/main.py || touch logs/other || rm -r src")
        save(site, "src/main.py", "new")
        assert await works("grep -q new src/main.py")
        assert (await job.ask("status"))["running"]
        refused = await (await started(agent, "touch new")).ended()
    assert "`writes`" in refused["blocked"][0]["fix"]


async def test_a_commands_writes_land_at_once_and_the_rest_is_a_change_set(site):
    async with site.kernel() as agent:
        receipt = (await agent.ok(sh("touch out/a b", writes=["out"])))["receipt"]
        assert ([each["path"] for each in receipt["changes"]], receipt["undoable"]) == (["b"], False)
        killed = await agent.do(sh("touch out/c d; kill -9 $$", writes=["out"]))
    assert killed["task"]["status"] == "recovery_required"
    assert sorted(path.name for path in site.workspace.rglob("*")) == ["a", "b", "c", "out"]


@pytest.mark.parametrize("operation", [sh, start])
async def test_writes_cannot_name_or_make_what_is_protected_hidden_or_outside(site, operation):
    site.git("init"), site.git("config", "core.hooksPath", "tools/hooks")
    async with site.kernel() as agent:
        for path, code in {
            ".melraignore": "terminal_writes_protected:.melraignore",
            ".vscode/tasks.json": "terminal_writes_protected:.vscode/tasks.json",
            ".git/hooks/pre-push": "terminal_writes_protected:.git/hooks/pre-push",
            ".env": "path_hidden",
            "../out": "path_outside_workspace",
        }.items():
            assert (await agent.plan(operation("true", writes=[path])))["policyDecision"]["reason"] == code
        done = await agent.do(operation("true", writes=["a", "tools/hooks/pre-push"]))
    assert done["task"]["error"] == "terminal_writes_protected:tools/hooks/pre-push"
    assert os.listdir(site.workspace) == [".git"]


@pytest.mark.parametrize("writes", [["app"], ["."]])
@pytest.mark.parametrize("operation", [sh, start])
async def test_guards_hold_within_writes(site, operation, writes, monkeypatch):
    site.put("app/.envrc"), site.put("app/.env", "secret"), site.put("app/node_modules/a/.vscode/b")
    attempts = [
        *("echo x >> app/.envrc", "grep -q secret app/.env", "mv app/.env app/gone", CONNECT % "app/host"),
        *("touch app/new", "rm -r app/node_modules/a"),
    ]
    script = "".join(f"{each} && printf y || printf n; " for each in attempts)

    async def outcomes(**options):
        async with site.kernel(**options) as agent:
            if operation is sh:
                return (await agent.ok(sh(script, writes=writes)))["output"]["stdout"]
            return (await (await started(agent, script, writes=writes)).ended())["stdout"]

    monkeypatch.chdir(site.workspace)
    with socket.socket(socket.AF_UNIX) as host:
        host.bind("app/host"), host.listen()
        assert await outcomes() == "nnnnyy"
        assert (await outcomes(unsafe_local=True))[:4] == "yyyy"


async def test_a_server_can_remove_a_dead_socket_and_not_a_live_one(site, monkeypatch):
    site.put("run/keep"), monkeypatch.chdir(site.workspace)
    with socket.socket(socket.AF_UNIX) as dead, socket.socket(socket.AF_UNIX) as live:
        dead.bind("run/dead"), dead.close(), live.bind("run/live")
        async with site.kernel() as agent:
            await (await started(agent, "rm run/dead run/live", writes=["run"])).ended()
    assert sorted(os.listdir("run")) == ["keep", "live"]


def recreate(site):
    # Most filesystems give the new file the number that the old one had.
    (site.workspace / ".env").unlink()
    site.put(".env", "secret")


EXPOSURES = {
    "appears": lambda site: site.put("app/.env.local", "secret"),
    "is_saved_anew": lambda site: save(site, ".env", "secret"),
    "is_recreated": recreate,
}


@pytest.mark.parametrize("stays", [0, 600])
@pytest.mark.parametrize("exposure", EXPOSURES)
async def test_a_hidden_file_without_a_mask_ends_the_job_and_is_not_given_out(site, exposure, stays):
    site.put(".env", "secret")
    async with site.kernel() as agent:
        job = await started(agent, SPY % stays)
        await job.says("up")
        EXPOSURES[exposure](site)
        output = await job.ended()
    assert (output["error"], output["stdout"]) == ("terminal_hidden_file_changed", "up\n")


async def test_a_revealed_file_may_be_saved_anew(site):
    site.put(".env")
    async with site.kernel() as agent:
        job = await started(agent, SPY % 0, reveal=[".env"])
        save(site, ".env", "secret")
        assert (await job.ended())["stdout"] == "up\nsecret\n"


async def test_a_hidden_file_that_the_job_did_not_make_ends_it_even_where_it_writes(site):
    site.put("app/main.py"), site.put("build/key"), site.put(".gitignore", "build")
    async with site.kernel() as agent:
        for path, content in {"app/.env": "secret", ".melraignore": "key"}.items():
            job = await started(agent, "sleep 600", writes=["app"])
            site.put(path, content)
            assert (await job.ended())["error"] == "terminal_hidden_file_changed"


async def test_a_home_that_is_also_hidden_does_not_end_a_job(site):
    site.home = site.workspace / "state"
    site.put(".melraignore", "state")
    async with site.kernel() as agent:
        output = await (await started(agent, "ls -A state")).ended()
    assert (output["exitCode"], output["stdout"], output.get("error")) == (0, "", None)


@pytest.mark.parametrize("writes", [["out"], [".", "out"]])
async def test_its_own_hidden_names_and_ordinary_work_leave_a_job_running(site, writes):
    site.git("init"), site.put(".gitignore", "dist\n.env*\nprivate"), site.put(".melraignore", "private/")
    site.put("dist/a"), site.put(".env", "secret"), site.put(".env.old"), site.put("private/a")
    async with site.kernel() as agent:
        job, works = await servant(agent, writes=writes)
        assert await works("mkdir -p out && echo a > dist/.env && echo b > out/.env.production")
        site.put(".env", "secret, edited in place"), site.put("private/b"), site.put(".env.example")
        (site.workspace / ".env.old").unlink()
        site.git("add", "-A"), site.git("commit", "-m", "Work"), site.git("checkout", "-b", "other")
        await agent.ok(file("write", "src/new.py", content=""))
        assert not await works("grep -q secret .env || ls private")
        assert (await job.ask("status"))["running"]


async def test_a_protected_file_that_loses_its_guard_ends_only_a_job_that_could_write_it(site):
    site.git("init")
    async with site.kernel() as agent:
        wide = await started(agent, "sleep 600", writes=["."])
        narrow = await started(agent, "sleep 600", writes=["out"])
        site.git("config", "branch.main.remote", "origin")
        assert (await wide.ended())["error"] == "terminal_protected_file_changed"
        assert (await narrow.ask("status", pollMs=100))["running"]


async def test_a_job_starts_while_others_make_and_remove_folders(site):
    churn = "while :; do for n in 1 2 3 4 5 6; do mkdir -p out/$n/a/b; done; rm -r out/*; done"
    async with site.kernel() as agent:
        await started(agent, churn, writes=["out"])
        for _ in range(4):
            assert (await (await started(agent, "true")).ended())["exitCode"] == 0
