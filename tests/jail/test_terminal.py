"""The agent's terminal works, and is not the user's."""

import base64
import os
import pty
import re
import select
import shlex
import subprocess
import termios

import pytest
from hypothesis import given
from hypothesis import strategies as st

from melra.jail.escapes import EscapeFilter
from tests.support.pause import eventually
from tests.support.site import MELRA
from tests.support.tmux import COLUMNS, ROWS, on_terminal


def test_a_shell_in_the_jail_has_keys_size_and_job_control(site):
    with on_terminal(site, "jail", "--", "env", "PS1=jail> ", "bash", "--norc") as terminal:

        def run(line, expected):
            terminal.press(line, "Enter")
            terminal.wait_for(expected)

        terminal.wait_for("jail> ")
        run("tty; stty size", f"/dev/pts/0\n{ROWS} {COLUMNS}\n")
        terminal.tmux("resize-window", "-x", "90", "-y", "25")
        run("until [ \"$(stty size)\" = '25 90' ]; do sleep 0.1; done; echo re$'s'ized é", "resized é")
        run("sh -c 'echo sl$0; exec sleep 600' eeping", "sleeping")
        terminal.press("C-z")
        terminal.wait_for("Stopped")
        run("kill -9 %1; sh -c 'echo ag$0; exec sleep 600' ain; exit 5", "again")
        terminal.press("C-c")
        terminal.wait_for("^C")
        terminal.press("exit 5", "Enter")
        assert terminal.exit_code() == 5


def test_an_agent_that_suspends_itself_goes_on(site):
    code = (
        "import os, signal; signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCONT]);"
        "os.kill(0, signal.SIGTSTP); signal.sigwait([signal.SIGCONT]); print('resumed')"
    )
    with on_terminal(site, "jail", "python3", "-c", code) as terminal:
        assert terminal.exit_code() == 0
        assert "resumed" in terminal.transcript()


def left_for_the_shell(site, *argv):
    """Runs it on a terminal that answers each question for its status, but not before the agent has gone."""
    master, terminal = pty.openpty()
    before = termios.tcgetattr(terminal)
    with subprocess.Popen(argv, env=site.environment, stdin=terminal, stdout=terminal) as process:
        shown = b""
        while process.poll() is None and b"$p" not in shown:
            shown += os.read(master, 4096) if select.select([master], [], [], 0.1)[0] else b""
        shown += os.read(master, 4096) if select.select([master], [], [], 0)[0] else b""
        assert b"\x1b[5n" in shown
        os.write(master, b"typed\n" + b"".join(b"\x1b[%s;0$y" % m for m in re.findall(rb"(\?\d+)\$p", shown)))
    assert termios.tcgetattr(terminal) == before
    with open(master, "rb", 0), open(terminal, "rb", 0) as shell:
        return shell.read(100) if select.select([shell], [], [], 0.5)[0] else b""


def test_the_terminals_answers_do_not_reach_the_shell(site):
    asks = ("printf", r"\033[5n")
    assert left_for_the_shell(site, MELRA, "jail", *asks) == b""
    assert left_for_the_shell(site, *asks) == b"typed\n"


def test_the_agent_can_set_a_title_but_not_the_clipboard(site):
    def copy(text):
        return rf"\033]52;c;{base64.b64encode(text.encode()).decode()}\a"

    agent = f"echo ready; read go; printf {shlex.quote(copy('by the agent') + chr(27) + ']2;Title' + chr(7))}"
    with on_terminal(site, "jail", "sh", "-c", agent) as terminal:
        terminal.tmux("set-option", "-s", "set-clipboard", "on")
        terminal.wait_for("ready")
        terminal.press("Enter")
        assert (terminal.exit_code(), terminal.title(), terminal.tmux("list-buffers")) == (0, "Title", "")
        terminal.tmux("new-window", f"printf '{copy('control')}'; sleep 60")
        eventually(lambda: "control" in terminal.tmux("list-buffers"))


@pytest.mark.parametrize(
    "drawing",
    [
        "plain é😀\r\n\x07".encode(),
        b"\x1b[1;31mred\x1b[0m\x1b[?1049h\x1b7\x1b(B\x1b[>1u",
        b"\x1b]0;title\x07\x1b]11;?\x1b\\\x1b]8;;https://example.invalid\x1b\\link\x1b]8;;\x1b\\",
        b"\x1b]9;done\x07\x1b]9;4;1;50\x07\xff",
    ],
)
def test_drawing_passes_unchanged_however_it_is_cut(drawing):
    screen = EscapeFilter()
    assert b"".join(screen.feed(bytes([byte])) for byte in drawing) == drawing == EscapeFilter().feed(drawing)


_PIECES = [
    *(b"\x1b", b"]", b"P", b"_", b"\\", b"\x07", b"\x00", b"\n", b"\x18", b"\x7f", b"\xc2", b"\x9d", b"a"),
    *(
        b"52;c;eA==",
        b"0;title",
        b"9;7;cmd",
        b"1337;File=",
        b"\x1b]0;t\x07",
        b"\x1b]52;c;?\x07",
        b"\x1bPtmux;",
    ),
]


@given(st.lists(st.sampled_from(_PIECES), max_size=12))
def test_no_other_control_string_can_be_smuggled_through(pieces):
    screen = EscapeFilter()
    shown = b"".join(map(screen.feed, pieces))
    rest = re.sub(rb"\x1b\]0;[^\x00-\x1f]*(\x07|\x1b\\)", b"", shown)
    assert not re.search(rb"\x1b([^ -~]|[\]PX^_k]|$)|\x9d", rest)


@given(
    st.lists(
        st.sampled_from([*_PIECES, b"[", b"6n", b"c", b"31m", b"Z", b"\x05", b"?1003h", b" "]), max_size=12
    )
)
def test_a_terminal_that_is_not_lent_is_asked_nothing(pieces):
    screen = EscapeFilter(is_plain=True)
    shown = b"".join(map(screen.feed, pieces))
    assert not re.search(rb"[\x1b\x05]", re.sub(rb"\x1b\[[0-9;]*[mA-HJK]", b"", shown))


def test_in_the_background_or_a_pipe_it_only_draws_and_in_front_again_it_has_keys(site):
    asks = r"printf '\033[31mred\033[m\033[c\033]52;c;eA==\a\n'"
    site.put("agent.sh", f"{asks}; read line; echo got $line")
    with on_terminal(site, "version") as terminal:
        terminal.tmux("set-option", "-s", "set-clipboard", "on")
        terminal.tmux("new-window", "-c", site.workspace, "env", "PS1=$ ", "bash", "--norc")
        terminal.press(f"echo one | {MELRA} jail sh agent.sh | cat; {MELRA} jail sh agent.sh &", "Enter")
        eventually(lambda: terminal.transcript().count("red\n") == 2, terminal.transcript)
        terminal.press("fg", "Enter")
        tty = terminal.tmux("display-message", "-p", "#{pane_tty}").strip()
        eventually(lambda: "-isig" in subprocess.check_output(["stty", "-F", tty, "-a"], text=True))
        terminal.press("two", "Enter")
        terminal.wait_for("got two")
        assert ("got one" in terminal.transcript(), terminal.tmux("list-buffers")) == (True, "")
        assert "\x1b[31mred" in terminal.tmux("capture-pane", "-pe")
