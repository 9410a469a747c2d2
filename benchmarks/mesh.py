"""How soon a waiter hears that a turn has ended, and what waiting costs, with scripted agents in tmux."""

import subprocess
import sys
import time

import psutil

from benchmarks.support import machine
from benchmarks.support.failure import BenchmarkError, expect
from benchmarks.support.timing import Timings
from tests.mesh.team import Team, assembled, do

WAKES, WAKE_TARGET_MS = 30, 100
WAITS, WAIT_SECONDS, CORE_TARGET_PERCENT = 16, 30, 2
# The agent reads the clock, draws its answer, and runs its turn-end hook.
TURN = do("sleep(1.5)\nstr(time.time())")


def wake_ms(team: Team) -> float:
    ended = float(team.ask("agent0", TURN))
    return (time.time() - ended) * 1000


def peer_wake_ms(team: Team) -> float:
    """The least that tmux offers: one `tmux wait-for` wakes another, with no answer and no record."""
    wait_for = ["tmux", "-S", team.panes.socket, "wait-for"]
    with subprocess.Popen([*wait_for, "turn"]) as waiter:
        time.sleep(1.5)
        ended = time.time()
        subprocess.run([*wait_for, "-S", "turn"], check=True)
        expect("tmux's exit code", waiter.wait(), 0)
    return (time.time() - ended) * 1000


def percent_of_a_core(processes: list[psutil.Process]) -> float:
    """With the children that they have waited for."""

    def used() -> float:
        return sum(sum(each.cpu_times()[:4]) for each in processes)

    before = used()
    time.sleep(WAIT_SECONDS)
    return (used() - before) / WAIT_SECONDS * 100


def cost_of_waiting(team: Team) -> tuple[float, float]:
    """Of the bridge and the tmux server, with no wait and with all of them."""
    names = [f"agent{n}" for n in range(WAITS)]
    for name in names[1:]:
        team.reviewer(name)
    tokens = [team.tell(name, do("sleep(3000)")) for name in names]
    server = int(team.panes.run("display-message", "-p", "#{pid}"))
    processes = [psutil.Process(team.bridge.pid), psutil.Process(server)]
    idle = percent_of_a_core(processes)
    waits = [team.begin("collect_handoffs", receipts=[each], timeout_ms=600_000) for each in tokens]
    time.sleep(2)
    waiting = percent_of_a_core(processes)
    expect("the waits that ended", [each for each in waits if not each.cancel()], [])
    return idle, waiting


def main() -> None:
    with machine.scratch_folder() as scratch, assembled(scratch, "tmux") as team:
        conditions = machine.describe(scratch)
        team.reviewer("agent0")
        pairs = [(wake_ms(team), peer_wake_ms(team)) for _ in range(WAKES)]
        ours, peer = (Timings(list(each)) for each in zip(*pairs, strict=True))
        idle, waiting = cost_of_waiting(team)
    print("| Case | MELRA | Peer | Ratio | Target | Result |\n|-|-|-|-|-|-|")
    print(
        f"| From a turn's end to its answer, median / p90 of {WAKES} "
        f"| {ours.median_ms:.0f} / {ours.p90_ms:.0f} ms "
        f"| `tmux wait-for`: {peer.median_ms:.1f} / {peer.p90_ms:.1f} ms "
        f"| {ours.median_ms / peer.median_ms:.1f}x "
        f"| within {WAKE_TARGET_MS} ms | {'met' if ours.p90_ms <= WAKE_TARGET_MS else 'missed'} |"
    )
    print(
        f"| {WAITS} waits, for {WAIT_SECONDS} s | {waiting:.1f}% of a core | no wait: {idle:.1f}% "
        f"| {waiting / max(idle, 0.01):.1f}x | under {CORE_TARGET_PERCENT}% "
        f"| {'met' if waiting < CORE_TARGET_PERCENT else 'missed'} |\n"
    )
    print("\n".join(f"- {name}: {value}" for name, value in conditions.items()))


if __name__ == "__main__":
    try:
        main()
    except BenchmarkError as error:
        sys.exit(f"The benchmark stopped. {error}")
