"""A scripted agent that looks and behaves like Claude Code. `install` puts it on a PATH.

A prompt whose first line is `do` is Python, and the value of its last expression is the answer. It can use
every public name below. Any other prompt is answered `heard: <prompt>`. Only as `claude` does it run hooks.
"""

import ast
import codecs
import errno
import json
import os
import select
import socket
import subprocess
import sys
import time
import tty
from functools import cache

OPENS_ON_DIALOG = ".agent-opens-on-dialog"
_SETTINGS = ("/etc/claude-code/managed-settings.json", "~/.claude/settings.json", ".claude/settings.json")
_PASTE, _PASTE_END, _ESC, _CTRL_C = "\x1b[200~", "\x1b[201~", "\x1b", "\x03"
_RULE = "─" * 40
_SHOWN_LINES, _SHOWN_CHARS = 300, 2000

prompts = []
typed_into_dialogs = []


def install(folder, *names):
    """The system's Python runs it, since a jail shows no other."""
    os.makedirs(folder, exist_ok=True)
    with open(__file__, encoding="utf-8") as source:
        text = "#!/usr/bin/python3 -ISXutf8\n" + source.read()
    for name in names:
        with open(os.path.join(folder, name), "w", encoding="utf-8") as program:
            program.write(text)
            os.fchmod(program.fileno(), 0o755)


class _Interrupted(BaseException):
    pass


class _Failed(BaseException):
    pass


class _Terminal:
    def __init__(self):
        self.draft, self.enters_to_swallow = "", 0
        self.is_in_turn = self.is_busy = False
        self.queued = []
        self._unread, self._foot_lines = "", 0
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def draw(self, said=(), dialog=()):
        """Adds to the transcript, and draws its foot again: a dialog, or else the input box."""
        lines = self.draft.count("\n")
        draft = f"[Pasted text #1 +{lines} lines]" if lines or len(self.draft) > 36 else self.draft
        hint = "esc to interrupt" if self.is_busy else "? for shortcuts"
        foot = [*["✽ Working…"] * self.is_busy, _RULE, f"❯ {_printable(draft)}", _RULE, f"  {hint}"]
        if dialog:
            foot = [_RULE, *dialog, "", " enter to confirm · esc to cancel"]
        back = f"\x1b[{self._foot_lines - 1}A" if self._foot_lines else ""
        self._foot_lines = len(foot)
        sys.stdout.write(f"\r{back}\x1b[J" + "\r\n".join([*said, *foot]))
        sys.stdout.flush()

    def say(self, mark, text):
        lines = [_printable(line[:_SHOWN_CHARS]) for line in text.split("\n")[-_SHOWN_LINES:]]
        self.draw([f"{mark} {lines[0]}", *(f"  {line}" for line in lines[1:]), ""])

    def key(self, seconds=None):
        """One key, or a whole paste with its opening mark. None if none comes in time."""
        if not (self._unread or self._read(seconds)):
            return None
        while _PASTE.startswith(self._unread) and self._read(0.05):
            pass
        if self._unread.startswith(_PASTE):
            while _PASTE_END not in self._unread:
                self._read(None)
            key, _, self._unread = self._unread.partition(_PASTE_END)
        else:
            key, self._unread = self._unread[0], self._unread[1:]
        return key

    def edit(self, key):
        if key == _ESC and self.is_in_turn:
            raise _Interrupted
        if key == _CTRL_C:
            if not self.draft:
                raise _Interrupted if self.is_in_turn else SystemExit
            self.draft = ""
        elif key == "\r" and self.draft.strip():
            if self.enters_to_swallow:
                self.enters_to_swallow -= 1
            else:
                self.queued.append(self.draft)
                self.draft = ""
        elif key == "\x7f":
            self.draft = self.draft[:-1]
        elif key.startswith(_PASTE) or key >= " ":
            self.draft += key.removeprefix(_PASTE).replace("\r\n", "\n").replace("\r", "\n")
        self.draw()

    def _read(self, seconds):
        if not select.select([0], [], [], seconds)[0]:
            return False
        if not (data := os.read(0, 1 << 16)):
            raise SystemExit
        self._unread += self._decoder.decode(data)
        return bool(self._unread)


def _printable(text):
    return "".join(each if each.isprintable() else " " for each in text)


_terminal = _Terminal()
_session = {"session_id": os.urandom(16).hex()}


@cache
def _hooks():
    found = {}
    for path in map(os.path.expanduser, _SETTINGS if os.path.basename(sys.argv[0]) == "claude" else ()):
        if os.path.exists(path):
            for event, groups in json.loads(read(path)).get("hooks", {}).items():
                found.setdefault(event, []).extend(each for group in groups for each in group["hooks"])
    return found


def hook(event, **fields):
    payload = {**_session, "transcript_path": "", "cwd": os.getcwd(), "hook_event_name": event, **fields}
    for each in _hooks().get(event, ()):
        data = json.dumps(payload).encode()
        subprocess.run(each["command"], shell=True, input=data, capture_output=True, check=False)


@cache
def _bridge():
    bridge = subprocess.Popen(["melra", "connect"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    client = {"name": "agent", "version": "1"}
    _request(bridge, "initialize", protocolVersion="2025-11-25", capabilities={}, clientInfo=client)
    print('{"jsonrpc": "2.0", "method": "notifications/initialized"}', file=bridge.stdin, flush=True)
    return bridge


def _request(bridge, method, **params):
    print(json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}), file=bridge.stdin)
    bridge.stdin.flush()
    return json.loads(bridge.stdout.readline())["result"]


def call(tool, **arguments):
    """One of MELRA's tools. An error comes back as its text."""
    result = _request(_bridge(), "tools/call", name=tool, arguments=arguments)
    text = result["content"][0]["text"]
    hook("PostToolUse", tool_name=f"mcp__melra__{tool}", tool_input=arguments, tool_response=text)
    return text if result.get("isError") else json.loads(text)


def read(path):
    with open(os.path.expanduser(path)) as file:
        return file.read()


def write(path, text="agent"):
    with open(os.path.expanduser(path), "w") as file:
        return file.write(text)


def sh(script):
    return subprocess.run(script, shell=True, stdin=subprocess.DEVNULL, capture_output=True, text=True).stdout


def connect(address):
    with socket.socket(socket.AF_UNIX if isinstance(address, str) else socket.AF_INET) as line:
        return line.connect(address) or True


def sleep(seconds):
    """Esc interrupts it. What is typed meanwhile is queued for the next turn."""
    deadline = time.monotonic() + seconds
    while (left := deadline - time.monotonic()) > 0:
        if key := _terminal.key(left):
            _terminal.edit(key)


def until(path):
    while not os.path.exists(os.path.expanduser(path)):
        sleep(0.03)


def stream(seconds):
    """Its screen shows an input box and no sign of work."""
    deadline, _terminal.is_busy = time.monotonic() + seconds, False
    while (left := deadline - time.monotonic()) > 0:
        _terminal.say("●", f"streaming, {left:.2f} s to go")
        sleep(0.1)
    _terminal.is_busy = True
    _terminal.draw()


def ask():
    """Shows an approval dialog until `y` is pressed. As in Claude Code, no hook comes until the tool ends."""
    tool = {"tool_name": "Bash", "tool_input": {"command": "true"}}
    hook("PermissionRequest", **tool)
    _dialog(" Do you want to proceed?", " ❯ 1. Yes", "   2. No")
    hook("PostToolUse", **tool, tool_response={})


def _dialog(*lines):
    _terminal.draw(dialog=lines)
    while (key := _terminal.key()) != "y":
        typed_into_dialogs.append(key.removeprefix(_PASTE))
    _terminal.draw()


def swallow_enters(count):
    _terminal.enters_to_swallow = count


def fail_turn():
    raise _Failed


def _answer(prompt):
    first, _, code = prompt.strip().partition("\n")
    if first.strip() != "do":
        return f"heard: {prompt.strip()}"
    try:
        tree = ast.parse(code)
        last = tree.body.pop().value if tree.body and isinstance(tree.body[-1], ast.Expr) else None
        exec(compile(tree, "prompt", "exec"), globals())
        value = last and eval(compile(ast.Expression(last), "prompt", "eval"), globals())
        return value if isinstance(value, str) else json.dumps(value)
    except OSError as error:
        return errno.errorcode.get(error.errno or 0, str(error))
    except Exception as error:
        return repr(error)


def _take_turn(prompt):
    prompts.append(prompt)
    _terminal.is_busy = _terminal.is_in_turn = True
    _terminal.say("❯", prompt)
    hook("UserPromptSubmit", prompt=prompt)
    try:
        # With no hooks, a turn is known only by its screen, and a model takes a moment.
        sleep(0 if _hooks() else 1)
        answer = _answer(prompt)
        _terminal.say("●", answer)
        hook("Stop", stop_hook_active=False, last_assistant_message=answer)
        ending = []
    except _Interrupted:
        ending = ["  ⎿  Interrupted · What should Claude do instead?", ""]
    except _Failed:
        hook("StopFailure", error="rate_limit", last_assistant_message="API Error: Rate limit reached")
        ending = ["  ⎿  API Error: Rate limit reached", ""]
    _terminal.is_busy = _terminal.is_in_turn = False
    _terminal.draw(ending)


def _main():
    tty.setraw(0)
    sys.stdout.write("\x1b[?2004h\x1b]0;✳ Claude Code\x07")
    if os.path.exists(OPENS_ON_DIALOG):
        _dialog(" Trust this folder?", " ❯ Yes, I trust this folder", "   No, exit")
    hook("SessionStart", source="startup")
    _terminal.draw()
    while True:
        if not _terminal.queued:
            _terminal.edit(_terminal.key() or "")
        elif (prompt := _terminal.queued.pop(0)).strip() == "/clear":
            hook("SessionEnd", reason="clear")
            _session["session_id"] = os.urandom(16).hex()
            hook("SessionStart", source="clear")
        else:
            _take_turn(prompt)


if __name__ == "__main__":
    _main()
