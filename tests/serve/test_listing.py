"""What a client learns before it calls anything."""

import re

import jsonschema
import pytest

import melra
from tests.support.served import served
from tests.support.site import command, file, request

KERNEL_TOOLS = {
    *("melra_capabilities", "melra_plan", "melra_execute"),
    *("melra_task_status", "melra_task_cancel", "melra_receipt"),
}
KERNEL_TOOLS |= {f"melra_workflow_{verb}" for verb in ("plan", "advance", "status", "cancel", "control")}
HARNESS_TOOLS = {
    *("read_file", "list_files", "write_file", "move_file", "delete_file", "run_command", "approve"),
    *("edit_file", "search_files", "start_command", "command_output", "send_input", "stop_command", "undo"),
    *("http_request", "remember", "recall"),
    *("browse", "browser_read", "browser_click", "browser_type"),
}
# The most that some clients keep of instructions, and of a description.
KEPT_CHARACTERS = 2000


def nodes(schema):
    yield schema
    children = [
        *schema.get("properties", {}).values(),
        schema.get("items"),
        schema.get("additionalProperties"),
    ]
    for child in children:
        if isinstance(child, dict):
            yield from nodes(child)


def hinted(server, hint):
    hints = {name: getattr(tool.annotations, hint) for name, tool in server.tools().items()}
    return {name for name, value in hints.items() if value}


def test_each_era_is_really_spoken(mcp, era):
    assert mcp.client.protocol_version == {"legacy": "2025-11-25", "auto": "2026-07-28"}[era]
    assert (mcp.client.server_info.name, mcp.client.server_info.version) == ("melra", melra.__version__)


def test_instructions_teach_the_loop_and_name_only_tools_that_exist(mcp):
    instructions = mcp.client.instructions
    named = set(re.findall(r"`(melra_\w+)`", instructions))
    assert {"melra_plan", "melra_execute"} <= named <= KERNEL_TOOLS
    assert "`approve`" in instructions
    assert "sandbox off" not in instructions
    assert len(instructions) <= KEPT_CHARACTERS


def test_every_tool_is_listed_with_a_description_that_clients_keep(mcp):
    tools = mcp.tools()
    assert set(tools) == KERNEL_TOOLS | HARNESS_TOOLS
    assert all(0 < len(tool.description) <= KEPT_CHARACTERS for tool in tools.values())


def test_the_whole_listing_is_under_34_kb(mcp):
    listed = [tool.model_dump_json(by_alias=True, exclude_none=True) for tool in mcp.tools().values()]
    assert len(",".join(listed).encode()) < 34_000


def test_schemas_are_plain_objects_that_every_client_accepts(mcp):
    for name, tool in mcp.tools().items():
        jsonschema.Draft7Validator.check_schema(tool.input_schema)
        assert tool.input_schema["type"] == "object", name
        for node in nodes(tool.input_schema):
            assert not node.keys() & {"oneOf", "anyOf", "allOf", "$ref", "$defs", "const"}, name
            assert isinstance(node.get("type", ""), str), name
            assert node.get("type") != "array" or "items" in node, name


def test_the_schema_of_a_plan_admits_real_requests_and_no_unknown_field(mcp):
    validator = jsonschema.Draft7Validator(mcp.tools()["melra_plan"].input_schema)
    evidence = [{"type": "exit_code", "value": 0}, {"type": "file_exists", "path": "a"}]
    validator.validate(request(file("write", "a", content="x")))
    validator.validate(request(command("ls", "-l", env={"A": "b"}), requiredEvidence=evidence))
    assert not validator.is_valid(request(file("read", "a", colour="red")))


def test_annotations_say_what_each_tool_can_do(mcp):
    reads = {"melra_capabilities", "melra_task_status", "melra_receipt", "read_file", "list_files"}
    reads |= {"search_files", "command_output", "recall", "browser_read"}
    reads |= {"melra_workflow_status"}
    adds = {"melra_plan", "melra_workflow_plan", "melra_workflow_control", "remember", "browse"}
    assert hinted(mcp, "read_only_hint") == reads
    assert hinted(mcp, "destructive_hint") == (KERNEL_TOOLS | HARNESS_TOOLS) - reads - adds
    assert hinted(mcp, "idempotent_hint") == set()
    # Left out, this hint means true.
    assert {tool.annotations.open_world_hint for tool in mcp.tools().values()} == {False, True}
    open_world = {"melra_execute", "run_command", "start_command", "send_input", "approve", "http_request"}
    open_world |= {"browse", "browser_read", "browser_click", "browser_type"}
    assert hinted(mcp, "open_world_hint") == open_world | {"melra_workflow_advance"}


def test_capabilities_have_the_contracts_shape(mcp):
    found = mcp.call("melra_capabilities")
    assert (found["product"], found["version"]) == ("MELRA", melra.__version__)
    assert found["protocolVersion"] == "2025-11-25"
    assert set(found["tools"]) == set(mcp.tools())
    assert set(found["operations"]["file"]) >= {
        "list",
        "read",
        "stat",
        "hash",
        "write",
        "move",
        "delete",
        "mkdir",
    }
    assert found.keys() >= {"customEvidence", "workflowNodes"}
    assert found["policy"].keys() >= {
        *("version", "allowedCommands", "deniedTraits", "circuitBreaker"),
        *("allowedDomains", "allowLocalhost", "popups"),
    }
    assert (
        found["policy"].items()
        >= {
            "workspaceRoot": str(mcp.site.workspace),
            "mode": "developer",
            "defaultPosture": "read-only",
            "unhinged": False,
            "mutations": "confirm",
            "capabilityGrants": 0,
            "capabilityMode": "ungranted",
            "meteredGrants": 0,
            "credentials": [],
            "telemetry": "off",
        }.items()
    )


@pytest.mark.slow
def test_harness_tools_are_absent_unless_asked_for(site):
    site.extra_environment["MELRA_HARNESS_TOOLS"] = "0"
    with served(site) as server:
        assert set(server.tools()) == KERNEL_TOOLS
        assert "read_file" not in server.client.instructions
        assert server.refused("list_files", path=".")[0].startswith("MCP error -32602: ")


@pytest.mark.slow
def test_a_server_without_a_sandbox_says_so(site):
    site.extra_environment["MELRA_UNHINGED"] = "1"
    with served(site) as server:
        assert "sandbox off" in server.client.instructions
        assert len(server.client.instructions) <= KEPT_CHARACTERS
        assert server.call("melra_capabilities")["policy"]["unhingedWarning"]
