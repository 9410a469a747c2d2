"""200 handoffs across 8 agents, while the bridge is killed at random."""

import json
import random
import threading
import time
from collections import Counter

import pytest

from tests.mesh.team import PATIENT, Refused, do, result_of
from tests.support.records import chain

AGENTS, EACH, KILLS = [f"agent{n}" for n in range(8)], 25, 12


class Coordinator(threading.Thread):
    """Gives one agent its messages. After a lost call it believes only the list of receipts."""

    def __init__(self, team, name):
        super().__init__(daemon=True)
        self.team, self.agent, self.fault = team, name, None
        # By message: its answer, or None if it was reported as not taken.
        self.outcomes, self.tokens, self.lost_calls = {}, set(), 0

    def run(self):
        try:
            while len(self.outcomes) < EACH:
                self._hand(f"{self.agent} message {len(self.outcomes)}.")
        except BaseException as fault:
            self.fault = fault

    def _call(self, tool, **arguments):
        """None if the bridge died under it."""
        bridge = self.team.bridge
        try:
            return bridge.call(tool, **arguments)
        except Refused as refused:
            if not refused.code.startswith(("agent_not_quiet", "agent_not_ready", "mesh_busy")):
                raise
            time.sleep(0.2)
        except Exception:
            self.lost_calls += 1
            while self.team.bridge is bridge:
                time.sleep(0.05)
        return None

    def _new_receipt(self):
        while (listed := self._call("handoff_receipt_list")) is None:
            pass
        mine = {each["receipt"] for each in listed["receipts"] if each["target"] == self.agent}
        assert len(mine - self.tokens) <= 1
        return next(iter(mine - self.tokens), None)

    def _hand(self, message):
        credentials = self.team.credentials
        result = self._call("handoff", target=self.agent, message=message, **credentials)
        if (token := self._new_receipt()) is None:
            return
        self.tokens.add(token)
        while not (result and result["completed"]):
            [failed] = (result and result["failed"]) or [{"error": "", "code": ""}]
            if failed["code"] in ("abandoned", "not_sent"):
                self.outcomes[message] = None
                return
            assert failed["error"] != "collection_failed", result
            if failed["error"] == "delivery_ambiguous":
                self._call("handoff_receipt_abandon", receipt=token, **credentials)
            result = self._call("collect_handoffs", receipts=[token], **credentials)
        self.outcomes[message] = result["completed"][0]["output"]


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_none_is_lost_unreported_delivered_twice_or_given_anothers_answer(team):
    where = {"purpose": "p", "kind": "claude", "cwd": str(team.site.workspace), **PATIENT}
    for starting in [team.begin("owned_reviewer_start", name=name, **where) for name in AGENTS]:
        result_of(starting)
    chance, coordinators = random.Random(8), [Coordinator(team, name) for name in AGENTS]
    for each in coordinators:
        each.start()
    for count in sorted(chance.sample(range(len(AGENTS) * (EACH - 3)), KILLS)):
        while sum(len(each.outcomes) for each in coordinators) < count:
            assert [each.fault for each in coordinators if each.fault] == []
            time.sleep(0.02)
        time.sleep(chance.uniform(0, 0.8))
        team.crash()
    for each in coordinators:
        each.join()
    assert [each.fault for each in coordinators if each.fault] == []

    for each in coordinators:
        heard = Counter(prompt.strip() for prompt in json.loads(team.ask(each.agent, do("prompts[:-1]"))))
        answered = {message: answer for message, answer in each.outcomes.items() if answer is not None}
        assert answered == {message: f"heard: {message}" for message in answered}
        assert set(heard.values()) == {1}
        assert answered.keys() <= heard.keys() <= each.outcomes.keys()
        # A kill can cost each agent one message, so nearly all of the rest must have got through.
        assert len(answered) >= EACH - KILLS
    states = Counter(each["state"] for each in team.receipts())
    assert states["completed"] + states["failed"] == states.total() == len(AGENTS) * (EACH + 1)
    assert sum(each.lost_calls for each in coordinators) >= KILLS
    assert chain(team.site, "receipt")
    print(dict(states))
