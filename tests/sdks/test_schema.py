"""The published schema is current, and true of what a real supervisor takes and gives."""

import copy
import json
import typing

import pytest
from jsonschema import Draft202012Validator

from melra import SyncMelraClient
from melra.client import types
from schema.generate import generated
from tests.support.installing import CHECKOUT
from tests.support.site import MELRA, Site, file, python, request
from tests.support.web import serving
from tests.workflow_doors.flows import EXAMPLES, checkpoint, definition, question, step

SCHEMA = json.loads((CHECKOUT / "schema" / "melra.schema.json").read_text())
RELEASED = """
    Advice Approval ApprovalAnswer ApprovalNode BrowserOperation BrowserTarget Budget Capabilities
    Certificate ChainLink Challenge Change CheckpointNode Checks CompensationNode ComputerOperation
    ConditionNode Contract CustomPredicate DelegationNode DesktopTarget Edit EvidenceItem Execution
    ExitCode FileAbsent FileContains FileExists FileHash FileOperation Footprint FormField HarnessResult
    HistoryOperation Hold HttpOperation HttpResourceMatches HumanInputNode Identity Lane LaneLimits
    LoopNode MemoryOperation NodeState Operation OperationNode PageContains ParallelNode PlannedTask
    PolicyDecision Predicate Principal Receipt Receipts ResultContains ResultEquals ResultImage
    Signature Spend SystemOperation Task TaskReport TaskRequest TaskStatus TerminalOperation UrlMatches
    WorkflowAdvance WorkflowDefinition WorkflowEvent WorkflowInput WorkflowNode WorkflowRun
"""


def faults(reference, value, definitions=SCHEMA["$defs"]):
    validator = Draft202012Validator({"$defs": definitions, **reference})
    return [f"{each.json_path}: {each.message[:200]}" for each in validator.iter_errors(value)]


def result_of(tool):
    return SCHEMA["x-results"].get(tool, SCHEMA["x-results"]["*"])


def with_a_later_field(value):
    """In every object that the schema describes by its fields."""
    if isinstance(value, list):
        return [with_a_later_field(each) for each in value]
    if not isinstance(value, dict):
        return value
    maps = ("nodes", "operations", "limits", "budget")
    grown = {name: each if name in maps else with_a_later_field(each) for name, each in value.items()}
    return grown | {"addedLater": {"by": ["a release"]}}


@pytest.fixture(scope="module")
def replies(tmp_path_factory):
    """The tools that are offered, and each call's tool and reply."""
    site, seen = Site(tmp_path_factory.mktemp("replies")), []
    (site.folder / "index.html").write_text("<input><button>Go</button>")
    environment = site.environment | {"MELRA_HARNESS_TOOLS": "1"}
    with SyncMelraClient(command=MELRA, environment=environment) as melra, serving(site.folder) as web:

        def call(tool, **arguments):
            seen.append((tool, melra.call_tool(tool, arguments)))
            return seen[-1][1]

        tools = call("melra_capabilities")["tools"]
        use_tasks(call)
        use_workflows(call)
        use_the_harness(call, f"http://127.0.0.1:{web.server_port}/")
    return tools, seen


def answer(challenge):
    return {name: challenge[name] for name in ("approvalId", "phrase")}


def use_tasks(call):
    def run(operation, wait_ms=200_000, **fields):
        task = call("melra_plan", **request(operation, **fields))
        approval = answer(task["approval"]) if "approval" in task else None
        call("melra_execute", taskId=task["id"], approval=approval, waitMs=wait_ms)
        call("melra_receipt", taskId=task["id"])
        return call("melra_task_status", taskId=task["id"], waitMs=200_000)

    run(file("write", "a", content="a"), requiredEvidence=[{"type": "file_absent", "path": "a"}])
    run(file("read", "../outside"))
    run(file("read", "missing"))
    run({"kind": "system", "action": "info"})
    run({"kind": "computer", "action": "screenshot"})
    run(python("import os; os.chmod('a', 0o700); os.mkdir('node_modules'); exit(3)"), wait_ms=0)
    held = run(python("open('.envrc', 'w').write('x')"))
    call("melra_execute", taskId=held["id"], approval=answer(held["approval"]))
    call("melra_task_cancel", taskId=call("melra_plan", **request(file("mkdir", "never")))["id"])


def use_workflows(call):
    both = {"id": "both", "type": "parallel", "branches": [[request(file("mkdir", each))] for each in "xy"]}
    flow = definition(question(choices=["yes"]), checkpoint(), both, step("fails", file("read", "missing")))
    run = {"workflowId": call("melra_workflow_plan", definition=flow)["id"], "untilBlocked": True}
    call("melra_workflow_advance", **run)
    asked = call("melra_workflow_advance", **run, inputs=[{"nodeId": "ask", "value": "yes"}])
    call(
        "melra_workflow_advance", **run, approvals=[*map(answer, asked["run"]["nodes"]["both"]["approvals"])]
    )
    other = call("melra_workflow_plan", definition=flow)["id"]
    call("melra_workflow_control", workflowId=other, action="pause")
    call("melra_workflow_status", workflowId=other)
    call("melra_workflow_cancel", workflowId=other)


def use_the_harness(call, url):
    def approved(tool, **arguments):
        reply = call(tool, **arguments)
        while reply["status"] == "approval_required":
            reply = call("approve", taskId=reply["taskId"], phrase=reply["phrase"])
        return reply

    approved("write_file", path="b", content="b")
    approved("edit_file", path="b", old="b", new="c")
    approved("move_file", path="b", destination="c")
    approved("undo", taskId=approved("delete_file", path="c")["taskId"])
    approved("read_file", path="c")
    approved("list_files")
    approved("search_files", pattern="c")
    approved("run_command", command="python3", args=["-c", "open('.envrc', 'w').write('y'); exit(1)"])
    job = approved("start_command", command="cat", interactive=True)["taskId"]
    approved("send_input", jobId=job, input="a line")
    approved("command_output", jobId=job)
    approved("stop_command", jobId=job)
    approved("http_request", url=url)
    approved("remember", key="k", value="v")
    approved("recall", query="k")
    approved("browse", url=url)
    approved("browser_read")
    approved("browser_type", target={"role": "textbox"}, value="a word")
    approved("browser_click", target={"role": "button"})


@pytest.mark.parametrize(("path", "text"), generated().items(), ids=["schema", "python", "typescript"])
def test_no_generated_file_is_stale(path, text):
    assert path.read_text() == text, "Run scripts/generate."


def test_the_schema_is_valid_and_no_released_type_has_gone():
    Draft202012Validator.check_schema(SCHEMA)
    assert set(RELEASED.split()) <= SCHEMA["$defs"].keys() <= vars(types).keys()
    assert "id" in types.Task.__required_keys__
    assert typing.get_type_hints(types.Task)["approval"] is types.Challenge


def test_every_tools_real_replies_fit_and_have_no_field_that_the_schema_lacks(replies):
    tools, seen = replies
    assert {tool for tool, _ in seen} == set(tools)
    closed = copy.deepcopy(SCHEMA["$defs"])
    for each in closed.values():
        each |= {"additionalProperties": False} if "properties" in each else {}
    assert [(tool, fault) for tool, reply in seen for fault in faults(result_of(tool), reply, closed)] == []
    assert all(faults(result_of(tool), with_a_later_field(reply), closed) for tool, reply in seen)


def test_results_may_gain_fields_and_may_not_lose_them(replies):
    for tool, reply in replies[1]:
        assert faults(result_of(tool), with_a_later_field(reply)) == []
        assert faults(result_of(tool), {})


def test_what_is_sent_is_closed():
    a_request, a_definition = {"$ref": "#/$defs/TaskRequest"}, {"$ref": "#/$defs/WorkflowDefinition"}
    evidence = [{"type": "result_equals", "path": "a", "value": None}]
    assert faults(a_request, request(file("read", "a"), requiredEvidence=evidence)) == []
    assert faults(a_definition, json.loads((EXAMPLES / "restart-safe.json").read_text())) == []
    for operation in (file("read", "a", pth="b"), file("raed", "a"), file("read", ""), {"kind": "mesh"}):
        assert faults(a_request, request(operation))
    assert faults(a_definition, definition(checkpoint() | {"dependOn": []}))
