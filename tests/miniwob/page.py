"""All that a solver has: the latest snapshot, and MELRA's actions."""

import re
from typing import NamedTuple

_ELEMENT = re.compile(r'(?:(\w+) )?(?:"([^"]*)" )?\[(e\d+)\]')
# What MiniWoB++ shows beside every task.
_SCORES = re.compile(r"^Last reward:.*?^Episodes done:\s\d+$", re.MULTILINE | re.DOTALL)


class Element(NamedTuple):
    role: str
    name: str
    target: dict


def elements(text, role=None, name=None):
    """Those that have a reference in a part of a snapshot."""
    found = (Element(kind, label, {"ref": ref}) for kind, label, ref in _ELEMENT.findall(text))
    return [each for each in found if role in (None, each.role) and name in (None, each.name)]


class Page:
    """Starts the episode at a URL. Every action must end in `verified_success`."""

    def __init__(self, agent, url):
        self._agent = agent
        agent.ok("navigate", url=url)
        # The snapshot, less its first line, which is the instruction.
        self.text = ""
        self._instruction = ""
        self.click({"text": "START"})

    def do(self, action, **fields):
        self._see(self._agent.do(action, **fields))

    def _see(self, done):
        task, output = done["task"], done.get("output")
        assert task["status"] == "verified_success", (task["status"], task.get("error"), output, self.text)
        assert not output.keys() & {"blocked", "nextOffset"}, output
        self._instruction, _, self.text = _SCORES.sub("", output["text"]).partition("\n")

    def asks(self, pattern):
        """What the pattern's groups find in the instruction."""
        found = re.search(pattern, self._instruction)
        assert found, self._instruction
        return found.groups()

    def read(self, pattern):
        return re.findall(pattern, self.text, re.MULTILINE)

    def all(self, role, name=None):
        return [each.target for each in elements(self.text, role, name)]

    def the(self, role, name=None):
        found = self.all(role, name)
        assert len(found) == 1, (role, name, self.text)
        return found[0]

    def after(self, words):
        """The first reference that follows the words."""
        return elements(self.text[self.text.index(words) :])[0].target

    def labelled(self, pattern):
        """The first thing with no role whose text fits, or None."""
        found = self.read(rf"\[(e\d+)\]\s+(?![\s\[])(?:{pattern})$")
        return {"ref": found[0]} if found else None

    def html(self, target):
        """For what the snapshot does not show."""
        return self._agent.ok("inspect", target=target)["html"]

    def click(self, target, **how):
        self.do("click", target=target, **how)

    def click_any(self, target):
        """Where several fit, takes the first candidate that the refusal lists."""
        done = self._agent.do("click", target=target)
        if done["task"].get("error") == "browser_target_ambiguous":
            self.click({"selector": done["output"]["candidates"][0]["selector"]})
        else:
            self._see(done)

    def type(self, target, value, **how):
        self.do("type", target=target, value=value, **how)

    def press(self, key, target=None):
        self.do("press", key=key, **{"target": target} if target else {})

    def wait_for(self, target, state="visible"):
        self.do("wait", target=target, state=state)

    def submit(self, *entries, button="Submit"):
        """Fills in each (target, value), and clicks the button."""
        if entries:
            fields = [{"target": target, "value": value} for target, value in entries]
            self.do("fill_form", fields=fields, target=self.the("button", button))
        else:
            self.click(self.the("button", button))
