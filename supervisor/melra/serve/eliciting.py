"""Ask the person through their MCP client. Only in developer mode: a client can answer by itself."""

import secrets
from collections import OrderedDict
from typing import Any, NamedTuple

import mcp_types as types
import trio
from mcp.server.context import ServerRequestContext
from mcp.shared.exceptions import MCPError
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import ValidationError

from melra.contract.errors import MelraError
from melra.contract.visible import visible
from melra.kernel.describing import describe
from melra.kernel.operator import Question
from melra.receipts.redaction import redact_text

_KEY = "approve"
_COLUMNS = 100
# A dialog would cut a longer text, and what is approved must be what was shown.
MAX_MESSAGE_CHARS = 8000
_MAX_OPEN = 256
# With no field to fill in, some clients accept without asking anyone.
_FORM = {
    "type": "object",
    "properties": {_KEY: {"type": "boolean", "title": "Approve"}},
    "required": [_KEY],
}


class InputRequired(Exception):
    """Ends a call in the stateless protocol. The client calls again with the answer."""

    def __init__(self, result: types.InputRequiredResult) -> None:
        self.result = result


class Reply(NamedTuple):
    question: Question
    # None if nobody answered.
    agreed: bool | None


class OpenQuestions:
    """One caller's. The state that a client hands back is only a key to these, and works once."""

    def __init__(self) -> None:
        self._open: OrderedDict[str, tuple[str, Question]] = OrderedDict()

    def add(self, tool: str, question: Question) -> str:
        self._open[state := secrets.token_urlsafe()] = tool, question
        if len(self._open) > _MAX_OPEN:
            self._open.popitem(last=False)
        return state

    def reply_in(self, call: types.CallToolRequestParams) -> Reply | None:
        if call.request_state is None:
            return None
        tool, question = self._open.pop(call.request_state, ("", None))
        if question is None or tool != call.name:
            # Planning it anew could run a command whose changes are already held.
            raise MelraError(
                "approval_question_unknown",
                "That answers no open question, so nothing more ran.",
                "The user can see what waits with `melra approve`.",
            )
        return Reply(question, _agreed((call.input_responses or {}).get(_KEY)))


class Eliciting:
    """For one call."""

    def __init__(self, context: ServerRequestContext[Any], tool: str, questions: OpenQuestions) -> None:
        self._context = context
        self._tool = tool
        self._questions = questions

    @property
    def is_possible(self) -> bool:
        declared = self._context.session.client_capabilities
        modes = declared.elicitation if declared else None
        return modes is not None and (modes.form is not None or modes.url is None)

    @property
    def approver(self) -> str:
        client = self._context.session.client_params
        return f"mcp:{redact_text(visible(client.client_info.name, keep=''))[:100] if client else 'client'}"

    async def ask(self, question: Question, wait_seconds: float) -> Reply:
        message, context = f"MELRA asks for your approval.\n\n{describe(question, _COLUMNS)}", self._context
        if len(message) > MAX_MESSAGE_CHARS:
            return Reply(question, None)
        if context.protocol_version in MODERN_PROTOCOL_VERSIONS:
            form = types.ElicitRequestFormParams(message=message, requested_schema=_FORM)
            state = self._questions.add(self._tool, question)
            asking: types.InputRequests = {_KEY: types.ElicitRequest(params=form)}
            raise InputRequired(types.InputRequiredResult(input_requests=asking, request_state=state))
        with trio.move_on_after(wait_seconds):
            try:
                return Reply(
                    question, _agreed(await context.session.elicit_form(message, _FORM, context.request_id))
                )
            except (MCPError, ValidationError):
                pass
        return Reply(question, None)


def _agreed(result: object) -> bool | None:
    if not isinstance(result, types.ElicitResult) or result.action == "cancel":
        return None
    said = (result.content or {}).get(_KEY) if result.action == "accept" else False
    return said if isinstance(said, bool) else None
