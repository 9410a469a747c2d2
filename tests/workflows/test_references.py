"""A step that uses an earlier step's output."""

import json
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from melra.effects.http.json_content import with_json
from melra.kernel.operator import Operator
from melra.workflows.references import MAX_FILLED_CHARS, filled
from tests.support.records import files, refused
from tests.support.site import file, request, sh
from tests.support.workflows import answers, client, node, op, write

OUTPUT = {"text": ' a/b "c"\n', "number": 3, "flag": True, "none": None, "list": [{"id": "x"}]}


def fill(text, output=OUTPUT):
    return filled({"goal": text}, "n", {"a.b": output})["goal"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("<{{output:a.b:text}}>", '< a/b "c"\n>'),
        ("{{output:a.b:text|trim|url}}", "a%2Fb%20%22c%22"),
        ("{{output:a.b:text|json}}", json.dumps(OUTPUT["text"])),
        ("{{output:a.b:number}} {{output:a.b:flag}} {{output:a.b:none}}", "3 true null"),
        ("{{output:a.b:list.0.id}} {{output:a.b:list}}", 'x [{"id": "x"}]'),
        ("{{output::a.b:text}} {{output:::", "{{output:a.b:text}} {{output::"),
        ("{{json.id}} ${{ steps.a.outputs.b }} ${output:0:5}", None),
    ],
)
def test_the_syntax(text, expected):
    assert fill(text) == (expected or text)


@given(st.lists(st.sampled_from(["{{output:", ":", "a.b:text", "}}", "{", "|trim", "x"])).map("".join))
def test_any_text_can_be_written_and_what_is_filled_in_is_not_read_again(text):
    assert fill(text.replace("{{output:", "{{output::")) == text
    assert fill("{{output:a.b:text}}", {"text": text}) == text


def test_what_is_missing_cut_short_or_too_large_is_never_filled_in():
    with refused("workflow_reference_unresolved:n"):
        fill("{{output:a.b:list.1}}")
    assert fill("{{output:a.b:exitCode}}", {"exitCode": 0, "truncated": True}) == "0"
    with refused("workflow_reference_truncated:n"):
        fill("{{output:a.b:stdout}}", {"stdout": "half", "truncated": True})
    with refused("workflow_reference_too_large:n"):
        fill("{{output:a.b:text}}" * 11, {"text": "x" * (MAX_FILLED_CHARS // 10)})


@pytest.mark.parametrize("number", ["NaN", "-Infinity", "1e999"])
def test_a_number_that_json_lacks_is_never_filled_in(number):
    assert fill("{{output:a.b:json}}", with_json({"content": "[1.5]"})) == "[1.5]"
    with refused("workflow_reference_unresolved:n"):
        fill("{{output:a.b:json}}", with_json({"content": f"[{number}]"}))


def test_json_is_filled_in_up_to_one_depth_however_little_stack_is_left():
    def filled_in(depth):
        output = with_json({"content": "[" * depth + "0" + "]" * depth})
        return fill("{{output:a.b:json}}", output)

    assert filled_in(200) == "[" * 200 + "0" + "]" * 200
    # Near Python's own limit, what could just be parsed could not be written out again.
    for depth in range(sys.getrecursionlimit(), 200, -1):
        with refused("workflow_reference_unresolved:n"):
            filled_in(depth)


async def test_the_approval_covers_the_filled_in_request_and_outputs_outlive_their_process(careful):
    careful.put("name", "out.txt\n")
    copy = op("copy", write("{{output:read:content|trim}}", "{{output:ask:value}}"), "ask")
    async with client(careful) as agent:
        run = await agent.plan(
            op("read", file("read", "name")), node("human_input", "ask", "read", prompt="?"), copy
        )
        run = await agent.go(run)
    careful.put("name", "since changed")
    async with client(careful) as agent:
        run = await agent.go(run, inputs={"ask": "password=hunter2hunter2"})
        question = await Operator(agent.kernel.store, "cli:olga").question(run["nodes"]["copy"]["taskIds"][0])
        shown = question.contract["operation"]
        assert (shown["path"], shown["content"]) == ("out.txt", "password=hunter2hunter2")
        await agent.go(run, answers(run))
    assert files(careful)["out.txt"] == "password=hunter2hunter2"


@pytest.mark.parametrize(
    ("name", "error"),
    [("inside", None), ("../outside", "workflow_policy_blocked:use"), ("", "request_invalid")],
)
async def test_the_filled_in_request_is_checked_and_decided_on(site, name, error):
    site.put("name", name)
    async with client(site) as agent:
        nodes = op("read", file("read", "name")), op("use", write("{{output:read:content}}"), "read")
        assert (await agent.go(await agent.plan(*nodes))).get("error") == error
    assert not (site.folder / "outside").exists()


async def test_a_job_can_be_stopped_by_its_id(site):
    start = sh("sleep 600") | {"action": "start"}
    stop = {"kind": "terminal", "action": "stop", "jobId": "{{output:start:jobId}}"}
    async with client(site) as agent:
        run = await agent.finish(await agent.plan(op("start", start), op("stop", stop, "start")))
    assert run["status"] == "verified_complete"


async def test_a_loops_output_is_that_of_its_last_step(site):
    loop = node("bounded_loop", "l", body=[request(sh("printf x >> n; cat n"))], maxIterations=3)
    async with client(site) as agent:
        await agent.go(await agent.plan(loop, op("use", write("seen", "{{output:l:stdout}}"), "l")))
    assert files(site)["seen"] == "xxx"


async def test_a_memory_can_be_deleted_by_its_id(site):
    put = {"kind": "memory", "action": "put", "key": "k", "value": "v"}
    delete = {"kind": "memory", "action": "delete", "id": "{{output:put:id}}"}
    async with client(site) as agent:
        run = await agent.finish(await agent.plan(op("put", put), op("delete", delete, "put")))
    assert run["status"] == "verified_complete", run
