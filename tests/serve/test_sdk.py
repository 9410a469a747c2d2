"""What `load_sdk` assumes of the MCP SDK and of pydantic."""

import ast
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from melra.serve.sdk import _GATHERING

LEAN = "from melra.serve.sdk import load_sdk; load_sdk()\n"
UNUSED = {"httpx2", "mcp.client", "mcp.server.mcpserver", "uvicorn"}
SERVERS = "import melra.serve.server, melra.serve.stdio, melra.serve.web.service, melra.mesh.server\n"

# Each message that a server takes or gives, in each era of the protocol.
SCHEMAS = """
import hashlib, json
from mcp_types import _v2025_11_25 as old, _v2026_07_28 as new
import mcp_types
from pydantic import TypeAdapter
for module in (mcp_types, old, new):
    for name in ("CallToolRequest", "CallToolResult", "ListToolsResult", "ElicitRequest", "ElicitResult"):
        adapter = TypeAdapter(getattr(module, name))
        print(hashlib.sha256(json.dumps(adapter.json_schema(), sort_keys=True).encode()).hexdigest())
"""


def printed(script):
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.split()


def test_a_server_loads_no_client_and_its_messages_are_the_same():
    script = f"import sys\n{SERVERS}print(','.join(sys.modules))\n{SCHEMAS}"
    (lean, *lean_schemas), (whole, *schemas) = printed(LEAN + script), printed(script)
    assert UNUSED.issubset(whole.split(","))
    assert UNUSED.isdisjoint(lean.split(","))
    assert lean_schemas == schemas
    assert len(schemas) == 15


@pytest.mark.parametrize("package", _GATHERING)
def test_what_is_put_off_only_gathers_names(package):
    statements = ast.parse(Path(find_spec(package).origin).read_text()).body
    others = [ast.unparse(each) for each in statements if not isinstance(each, ast.Import | ast.ImportFrom)]
    assert [each.partition(" = ")[0] for each in others] == ["__all__"]


def test_the_rest_of_the_sdk_and_other_models_are_as_they_would_be():
    script = """
from mcp_types import Annotations, TextContent
from pydantic import BaseModel
from pydantic_core import to_json
class Later(BaseModel):
    number: int
inner = TextContent.model_validate({"text": "", "annotations": {"priority": 1}}).annotations
print(Later.__pydantic_complete__, Annotations.__pydantic_complete__, to_json(inner, exclude_none=True))
from mcp import Client
from mcp.server import MCPServer
import mcp, uvicorn
print(Client.__name__, MCPServer.__name__, hasattr(mcp, "absent"))
"""
    assert printed(LEAN + script) == [
        "True",
        "False",
        """b'{"priority":1.0}'""",
        "Client",
        "MCPServer",
        "False",
    ]


def test_a_release_that_cannot_be_loaded_in_part_is_loaded_whole():
    script = """
import sys
from melra.serve import sdk
sdk._GATHERING += ("mcp.server.lowlevel", "mcp.absent")
sdk.load_sdk()
from mcp.server.lowlevel import Server
print("mcp.client" in sys.modules)
"""
    assert printed(script) == ["True"]
