"""Results, refusals, long tasks, and calls that get no answer."""

import threading
import uuid
from contextlib import ExitStack, contextmanager, suppress

import pytest

from melra import MelraError
from melra.serve.replies import refusal
from tests.sdks.driving import Raised, raised
from tests.sdks.stand_in import standing_in
from tests.support.listening import until
from tests.support.pause import Pause
from tests.support.site import MELRA, file, python, request
from tests.workflow_doors.flows import definition, question, step

NO_ANSWER = "MelraNoAnswerError"


@pytest.fixture
def melra(sdk, server):
    with sdk.to(server) as client:
        yield client


@pytest.fixture
def hurried(server):
    """Leads to the real supervisor, which then answers `running` at once, and not after 50 s."""

    def hurry(call):
        if call.tool == "melra_execute":
            call.arguments.setdefault("waitMs", 0)
        call.answer_from(server)

    with standing_in(hurry) as relay:
        yield relay


def name():
    return str(uuid.uuid4())


def test_a_refusal_has_its_code_cause_and_fix_and_a_denial_is_a_result(melra):
    task = melra.plan(request(file("write", name(), content="é")))
    assert raised(melra.execute, task["id"]).code == "approval_required"
    answer = {"approvalId": task["approval"]["approvalId"], "phrase": task["approval"]["phrase"]}
    assert raised(melra.execute, task["id"], answer | {"phrase": "yes"}).code == "approval_phrase_mismatch"
    done = melra.execute(task["id"], answer)
    assert melra.receipt(task_id=task["id"])["receipts"] == [done["receipt"]]
    again = raised(melra.execute, task["id"], answer)
    assert (again.kind, again.code) == ("MelraError", "task_not_executable:verified_success")
    assert again.cause == "The task is verified_success, and a task runs at most once."
    assert again.fix == "Ask for its status, or plan a new one."

    denied = melra.plan(request(file("read", "../outside")))
    assert melra.execute(denied["id"])["task"]["status"] == "policy_blocked"
    assert melra.cancel(melra.plan(request(file("mkdir", name())))["id"])["status"] == "cancelled"


def test_a_fix_of_several_sentences_stays_whole(sdk):
    error = MelraError("some_code:detail", "One. Two.", "Three. Four.")
    reply = refusal(error).model_dump(by_alias=True, exclude_none=True)
    with standing_in(lambda call: call.result(reply)) as server, sdk.connected(url=server.url) as melra:
        seen = raised(melra.capabilities)
    assert (seen.code, seen.cause, seen.fix) == (error.code, error.cause, error.fix)


@pytest.mark.parametrize("transport", ["stdio", "http"])
def test_bad_arguments_have_a_code_and_leave_the_client_working(sdk, server, transport):
    deep = {}
    for _ in range(300):
        deep = {"a": deep}
    with sdk.to(server) if transport == "http" else sdk.on_stdio(server.site) as melra:
        invalid = raised(melra.plan, request(file("raed", "a")))
        assert (invalid.kind, invalid.code) == ("MelraError", "request_invalid")
        assert "operation.action" in invalid.cause
        assert raised(melra.call_tool, "no_such_tool").code == "request_invalid"
        assert raised(melra.plan, "ls").code == "request_invalid"
        assert raised(melra.advance_workflow, name(), {"phrase": "APPROVE"}).code == "request_invalid"
        assert raised(melra.execute, name(), "APPROVE").code == "request_invalid"
        assert raised(melra.status, name(), wait_ms=10**15).code == "request_invalid"
        assert raised(melra.plan, {"goal": "\ud800"}).code == "request_malformed"
        assert raised(melra.plan, deep).code == "request_too_deep"
        assert raised(melra.plan, {"goal": "é" * 2_000_000}).code == "request_too_large"
        # JSON makes six bytes of each, and the reply quotes that again.
        server.site.put("large", "\x01" * 2_000_000 + "é")
        read = melra.execute(melra.plan(request(file("read", "large")))["id"])
        assert read["output"]["content"] == "\x01" * 2_000_000 + "é"


def test_a_run_can_be_paused_resumed_and_cancelled(melra):
    run_id = melra.plan_workflow(definition(question(), name="asks"))["id"]
    assert melra.control_workflow(run_id, "pause")["status"] == "paused"
    assert raised(melra.advance_workflow, run_id).code == "workflow_halted:paused"
    melra.control_workflow(run_id, "resume")
    assert melra.advance_workflow(run_id)["run"]["status"] == "awaiting_input"
    assert melra.cancel_workflow(run_id) == melra.workflow_status(run_id)
    assert melra.workflow_status(run_id)["status"] == "cancelled"


def test_a_long_task_is_executed_once_and_ends_like_a_short_one(sdk, melra, hurried):
    pause = Pause()
    with sdk.connected(url=hurried.url) as patient:
        task = patient.plan(request(pause.operation))
        executing = patient.start("execute", task["id"], task["approval"])
        until(lambda: "melra_task_status" in hurried.seen)
        pause.release()
        long = executing.result()
    assert hurried.seen.count("melra_execute") == 1
    assert (long["task"]["status"], long["output"]["stdout"]) == ("verified_success", "finished\n")
    assert melra.receipt(task_id=task["id"]) == {
        "receipts": [long["receipt"]],
        "certificate": long["certificate"],
    }
    task = melra.plan(request(python("pass")))
    short = melra.execute(task["id"], task["approval"])
    assert (long.keys(), long["task"].keys()) == (short.keys(), short["task"].keys())


def test_a_long_task_whose_changes_are_held_comes_back_with_its_diff(sdk, hurried):
    with sdk.connected(url=hurried.url) as melra:
        task = melra.plan(request(python(f"open('.envrc', 'w').write('{name()}')")))
        held = melra.execute(task["id"], task["approval"])
        assert (held["task"]["status"], ".envrc" in held["diff"]) == ("awaiting_approval", True)
        assert melra.execute(task["id"], held["task"]["approval"])["receipt"]["success"]


def test_with_a_wait_a_task_or_a_step_comes_back_running(melra):
    pause = Pause()
    task = melra.plan(request(pause.operation))
    assert melra.execute(task["id"], task["approval"], wait_ms=0)["task"]["status"] == "running"
    pause.release()
    assert melra.status(task["id"], wait_ms=200_000)["output"]["stdout"] == "finished\n"

    pause = Pause()
    run_id = melra.plan_workflow(definition(step("slow", pause.operation), name=name()))["id"]
    approval = melra.advance_workflow(run_id)["run"]["nodes"]["slow"]["approval"]
    melra.execute(approval["taskId"], approval, wait_ms=0)
    assert melra.advance_workflow(run_id, wait_ms=100)["run"]["status"] != "verified_complete"
    advancing = melra.start("advance_workflow", run_id)
    pause.release()
    assert advancing.result()["run"]["status"] == "verified_complete"


@pytest.mark.parametrize("when", ["first wait", "later wait", "on stdio"])
def test_taking_a_call_back_cancels_its_task(sdk, server, melra, hurried, when):
    url = hurried.url if when == "later wait" else server.url
    with (
        sdk.on_stdio(server.site) if when == "on stdio" else sdk.connected(url=url, token=server.token) as one
    ):
        for how in ("abort", "close"):
            pause = Pause()
            hurried.seen.clear()
            task = one.plan(request(pause.operation))
            executing = one.start("execute", task["id"], task["approval"])
            pause.reached()
            until(lambda: when != "later wait" or "melra_task_status" in hurried.seen)
            sdk.abort(executing) if how == "abort" else one.close()
            # A supervisor that is being closed may still have time to say how the task ended.
            if how == "abort" or executing.exception():
                assert raised(executing.result).kind == ("aborted" if how == "abort" else NO_ANSWER)
            assert melra.status(task["id"], wait_ms=100_000)["status"] == "cancelled"


def cut_short(call):
    call.send_response(200)
    call.send_header("Content-Type", "text/event-stream")
    call.end_headers()
    call.wfile.write(b": ping\n\n")


@pytest.mark.parametrize(
    ("answer", "code"),
    [
        (lambda call: None, "supervisor_connection_lost"),
        (cut_short, "supervisor_connection_lost"),
        (lambda call: call.send(502, "<html>", "text/html"), "supervisor_reply_invalid"),
        (lambda call: call.send(200, "<html>", "text/html"), "supervisor_reply_invalid"),
        (lambda call: call.tool_result([]), "supervisor_reply_invalid"),
    ],
    ids=["dropped", "cut short", "gateway", "page", "list"],
)
def test_a_call_whose_answer_is_lost_is_not_sent_again(sdk, server, melra, answer, code):
    def lose(call):
        call.pass_to(server)
        answer(call)

    task = melra.plan(request(file("write", name(), content="")))
    with standing_in(lose) as relay, sdk.connected(url=relay.url) as unlucky:
        error = raised(unlucky.execute, task["id"], task["approval"])
    assert (error.kind, error.code, relay.seen) == (NO_ANSWER, code, ["melra_execute"])
    assert melra.status(task["id"])["status"] == "verified_success"


@contextmanager
def impatient(sdk, url):
    """With as short a timeout as lets it connect, however busy the machine is."""
    with ExitStack() as stack:
        for timeout_ms in (500, 2000, 8000, 60_000):
            with suppress(Raised):
                client = stack.enter_context(sdk.connected(url=url, timeout_ms=timeout_ms))
                break
        yield client


def test_a_silent_supervisor_is_given_up_on_once_the_calls_own_wait_is_over(sdk):
    over = threading.Event()

    def answer_late(call):
        over.wait()
        call.tool_result({"late": True})

    with standing_in(answer_late) as server, impatient(sdk, server.url) as melra:
        # As arithmetic leaves it.
        waiting = melra.start("status", name(), wait_ms=2e5)
        until(lambda: server.seen)
        error = raised(melra.plan, {})
        over.set()
        assert waiting.result() == {"late": True}
    assert (error.kind, error.code) == (NO_ANSWER, "supervisor_timed_out")
    assert server.seen.count("melra_plan") <= 1


def test_a_task_that_cannot_be_followed_is_never_said_to_be_unsent(sdk):
    def refuse_status(call):
        if call.tool == "melra_execute":
            return call.tool_result({"task": {"status": "running"}})
        return call.send(429, '{"error": "too_many_connections", "detail": "Too many. Wait."}')

    with standing_in(refuse_status) as server, sdk.connected(url=server.url) as melra:
        assert raised(melra.status, "the-id").kind == "MelraError"
        error = raised(melra.execute, "the-id")
    assert (error.kind, error.code, "the-id" in error.cause) == (NO_ANSWER, "too_many_connections", True)


def test_a_supervisor_that_dies_leaves_one_call_in_doubt_and_later_ones_unsent(sdk, site):
    pause = Pause()
    with sdk.on_stdio(site) as melra:
        task = melra.plan(request(pause.operation))
        executing = melra.start("execute", task["id"], task["approval"])
        [supervisor] = [each for each in pause.reached().parents() if each.cmdline()[-2:] == [MELRA, "serve"]]
        supervisor.kill()
        error = raised(executing.result)
        assert (error.kind, error.code) == (NO_ANSWER, "supervisor_connection_lost")
        assert raised(melra.status, task["id"]).kind == "MelraUnavailableError"


def test_calls_made_at_once_each_get_their_own_answer(server, melra):
    paths = [server.site.put(name()).name for _ in range(20)]
    plans = [melra.start("plan", request(file("stat", path))) for path in paths]
    assert [each.result()["target"] for each in plans] == paths


def test_the_blocks_that_follow_a_result_are_in_it(sdk):
    blocks = {
        "shown": {"type": "image", "data": "iVBORw==", "mimeType": "image/png"},
        "gone": {"type": "text", "text": "It is no longer kept."},
    }
    with (
        standing_in(lambda call: call.tool_result({}, blocks[call.tool])) as server,
        sdk.connected(url=server.url) as melra,
    ):
        assert melra.call_tool("shown") == {"images": [{"mimeType": "image/png", "data": "iVBORw=="}]}
        assert melra.call_tool("gone") == {"imageNote": "It is no longer kept."}
