"""Starting a job, reading it, feeding it and stopping it."""

import re

import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st

from melra.effects.terminal.transcript import STREAMS, Transcript
from tests.support.jobs import job_entries, on_job, start, started
from tests.support.site import sh

STATUS = {"jobId", "running", "pid", "command", "args", "cwd", "startedAt", "truncated", "execution"}
ENDED = {"endedAt", "exitCode", "signal"}
OUTPUT = {"stdout", "stderr", "cursor"}
GAP = re.compile(r"\n\[\.\.\. (\d+) bytes dropped \.\.\.\]\n")


async def test_each_action_answers_in_the_contracts_shape(site):
    async with site.kernel() as agent:
        begun = (await agent.ok(start("cat", interactive=True)))["output"]
        assert begun.keys() == {
            *("success", "started", "jobId", "pid", "command", "executable", "cwd", "interactive"),
            "execution",
        }
        job = await started(agent, "echo err >&2; cat", interactive=True)
        assert (await job.ask("status")).keys() == STATUS
        sent = await job.ask("send", input="é")
        assert (sent.keys(), sent["bytes"]) == (STATUS | {"success", "sent", "bytes"}, 3)
        assert await job.says("\n") == "é\n"
        await job.ask("send", input="two", appendNewline=False)
        assert await job.says("two") == "two"
        output = await job.ask("output")
        assert (output.keys(), output["stdout"], output["stderr"]) == (STATUS | OUTPUT, "é\ntwo", "err\n")
        stopped = await job.ask("stop", cursor=job.cursor)
        assert stopped.keys() == STATUS | ENDED | OUTPUT | {"stopped"}
        assert [stopped[name] for name in ("running", "signal", "stdout")] == [False, "SIGTERM", ""]
        assert (await job.ask("stop"))["endedAt"] == stopped["endedAt"]
        [entry] = await job_entries(agent, job.id)
        assert (entry["signal"], entry["endedAt"]) == ("SIGTERM", stopped["endedAt"])


async def test_each_refusal_has_the_contracts_code(site):
    async with site.kernel() as agent:
        job = await started(agent, "sleep 600")
        assert await job.refusal("send", input="x") == "terminal_job_not_interactive"
        assert await job.refusal("send") == "terminal_send_requires_input"
        assert await job.refusal("status", cursor=1) == "terminal_field_unused:cursor"
        lost = await agent.plan(on_job("status", None))
        assert lost["policyDecision"]["reason"] == "terminal_job_not_found"
        assert f"{job.id} (sh)" in lost["advice"]["fix"]
        await job.ask("stop")
        assert await job.refusal("send", input="x") == "terminal_job_not_running"

        deaf = await started(agent, "exec <&-; echo closed; sleep 600", interactive=True)
        await deaf.says("closed")
        assert await deaf.refusal("send", input="x") == "terminal_job_not_reading"
        site.put("broken", "#!/nowhere", 0o755)
        failed = await agent.do(start("") | {"command": "./broken"})
        assert failed["task"]["error"] == "terminal_command_not_found:./broken"


async def test_a_job_ends_of_itself_or_at_its_timeout(site):
    async with site.kernel() as agent:
        job = await started(agent, "cat; exit 3", input="fed")
        assert [(await job.ended())[name] for name in ("stdout", "exitCode", "signal")] == ["fed", 3, None]
        assert (await job_entries(agent, job.id))[0]["exitCode"] == 3
        late = await started(agent, "sleep 600", timeoutMs=100)
        assert (await late.ended())["error"] == "terminal_timed_out"
        assert (await job_entries(agent, late.id))[0]["error"] == "terminal_timed_out"


async def test_the_jobs_that_are_remembered_are_the_last_to_end(site, monkeypatch):
    monkeypatch.setattr("melra.effects.terminal.jobs.MAX_REMEMBERED", 1)
    async with site.kernel() as agent:
        server, brief = await started(agent, "sleep 600"), await started(agent, "true")
        await brief.ended()
        await server.ask("stop")
        await started(agent, "sleep 600")
        assert (await server.ask("status"))["signal"] == "SIGTERM"
        assert await brief.refusal("status") == "terminal_job_not_found"


async def test_a_server_under_a_shell_has_time_to_clean_up(site):
    server = "trap 'sleep 0.2; echo cleaned; exit' TERM; echo up; while :; do sleep 0.05; done"
    async with site.kernel() as agent:
        job = await started(agent, f'sh -c "{server}"; true')
        await job.says("up")
        assert (await job.ask("stop"))["stdout"] == "up\ncleaned\n"


async def test_calls_made_at_once_on_one_job_are_all_answered(site):
    answers = []

    async def ask(action, **fields):
        answers.append(await job.ask(action, **fields))

    async with site.kernel() as agent:
        job = await started(agent, "head -8 | sort; sleep 600", interactive=True)
        async with trio.open_nursery() as nursery:
            for number in range(8):
                nursery.start_soon(lambda n=number: ask("send", input=str(n)))
            nursery.start_soon(lambda: ask("output", pollMs=45_000))
        assert answers[-1]["stdout"].split() == list("01234567")
        answers.clear()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(lambda: ask("status", pollMs=45_000))
            nursery.start_soon(ask, "stop")
            nursery.start_soon(ask, "stop")
        assert [answer["running"] for answer in answers] == [False] * 3
        assert len(await job_entries(agent, job.id)) == 1


async def test_a_terminal_is_real_for_a_command_too(site):
    probe = "test -t 0 -a -t 1 -a -t 2 && stty size </dev/tty && echo $TERM $PAGER && wc -c"
    async with site.kernel() as agent:
        assert (await agent.do(sh(probe)))["output"]["exitCode"] == 1
        said = (await agent.ok(sh(probe, pty=True)))["output"]["stdout"]
        assert said == "40 120\r\nxterm-256color cat\r\n0\r\n"
        fed = await agent.ok(sh("echo got $(cat)", pty=True, input="unfinished"))
        assert fed["output"]["stdout"].endswith("got unfinished\r\n")


async def test_a_jobs_terminal_takes_keys_and_does_not_close_under_a_watcher(site):
    async with site.kernel() as agent:
        watcher = await started(agent, "cat", pty=True)
        job = await started(agent, "read name; echo hello $name; exec cat", pty=True, interactive=True)
        await job.ask("send", input="you")
        await job.says("hello you\r\n")
        await job.ask("send", input="\x03", appendNewline=False)
        assert (await job.ended())["signal"] == "SIGINT"
        assert (await watcher.ask("status"))["running"]


async def test_a_flood_keeps_the_head_and_tail_of_each_stream_within_its_size(site):
    flood = "echo warning >&2; echo HEAD; yes | head -c 50000000; echo TAIL"
    async with site.kernel() as agent:
        job = await started(agent, flood, maxOutputChars=5000)
        output = await job.ended()
        shorter = (await job.ask("output", maxOutputChars=1000))["stdout"]
    head, dropped, tail = GAP.split(output["stdout"])
    assert (head[:5], tail[-5:], output["stderr"]) == ("HEAD\n", "TAIL\n", "warning\n")
    assert len(output["stdout"]) <= 5000
    assert len(head) + int(dropped) + len(tail) == 50_000_010
    assert (output["truncated"], output["droppedBytes"]) == (True, {"stdout": int(dropped), "stderr": 0})
    assert (len(shorter) <= 1000, shorter[:5], shorter[-5:]) == (True, "HEAD\n", "TAIL\n")


@given(st.lists(st.tuples(st.integers(0, 1), st.sampled_from("aé😀"), st.integers(1, 700)), min_size=1))
def test_from_any_cursor_a_transcript_accounts_for_every_byte(pieces):
    transcript, cursors = Transcript(1000), []
    for stream, character, count in pieces:
        cursors.append(transcript.end)
        transcript.add(stream, (character * count).encode())
    for skipped, cursor in enumerate(cursors):
        found = transcript.since(cursor)
        for number, name in enumerate(STREAMS):
            whole = "".join(each * count for stream, each, count in pieces[skipped:] if stream == number)
            if len(whole.encode()) <= 1000:
                assert found[name] == whole
                continue
            head, dropped, tail = GAP.split(found[name])
            assert len(found[name]) <= 1000 and whole.startswith(head) and whole.endswith(tail) and tail
            assert len((head + tail).encode()) + int(dropped) == len(whole.encode())


@pytest.mark.parametrize("cursor", [0, 2])
def test_a_very_old_cursor_passes_over_nothing(cursor):
    transcript = Transcript(10_000)
    for turn in range(10_000):
        transcript.add(turn % 2, b"x")
    assert len(transcript.since(cursor)["stdout"]) >= 5000 - cursor // 2
