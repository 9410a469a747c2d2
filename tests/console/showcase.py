"""A working day in a small project, done through the kernel: what the console's tests and pictures show."""

from melra.contract.request import parse_request
from melra.contract.workflow import parse_definition
from melra.kernel.caller import Caller
from melra.workflows.service import Workflows
from tests.support.site import CALLER, command, file, http, request, sh
from tests.support.workflows import definition, node, op, undo

PRICING = '''"""What a basket costs."""

from decimal import Decimal

TAX = Decimal("0.20")


def total(lines, discount=0):
    net = sum(line.price * line.count for line in lines)
    gross = net * (1 + TAX)
    return round(gross - discount, 2)
'''
TEST = """import unittest
from decimal import Decimal
from types import SimpleNamespace as Line

from shop.pricing import total


class Pricing(unittest.TestCase):
    def test_a_discount_comes_off_before_tax(self):
        self.assertEqual(total([Line(price=Decimal(100), count=1)], discount=10), 108)
"""
FILES = {
    "shop/__init__.py": "",
    "shop/pricing.py": PRICING,
    "shop/legacy_cart.py": "# Replaced by pricing.py\nCART = []\n",
    "tests/__init__.py": "",
    "NOTES.md": "Refunds go through the payments service.\n",
    "CHANGELOG.md": "# Changes\n\n## 2.3.0\n\n- Gift cards\n",
    "VERSION": "2.3.0\n",
    ".gitignore": "__pycache__/\n.env\n",
    ".env": "DATABASE_PASSWORD=kept-from-agents\n",
}
FIX = {
    "old": "    gross = net * (1 + TAX)\n    return round(gross - discount, 2)\n",
    "new": "    taxable = max(net - discount, Decimal(0))\n"
    "    gross = taxable * (1 + TAX)\n"
    '    return gross.quantize(Decimal("0.01"), ROUND_HALF_UP)\n',
    "all": False,
}
IMPORT = {"old": "import Decimal\n", "new": "import ROUND_HALF_UP, Decimal\n"}
RUN_TESTS = command("python3", "-m", "unittest", "-q")
TIDY = "git rm -q shop/legacy_cart.py && mkdir docs && git mv NOTES.md docs/refunds.md"
HOOK = "mkdir -p .githooks && printf '#!/bin/sh\\npython3 -m unittest -q\\n' > .githooks/pre-commit"
# Each by a name, with its goal and its operation.
DAY = {
    "list": ("Get to know the project", file("list", ".")),
    "read": ("Read how a basket is priced", file("read", "shop/pricing.py")),
    "log": ("See when the tax rule last changed", command("git", "log", "--oneline", "shop/pricing.py")),
    "secret": ("Look up the database settings", file("read", ".env")),
    "test": ("Add a test that shows the discount bug", file("write", "tests/test_pricing.py", content=TEST)),
    "red": ("Confirm that the new test fails", RUN_TESTS),
    "fix": ("Take the discount off before tax", file("edit", "shop/pricing.py", edits=[IMPORT, FIX])),
    "green": ("Run the tests again", RUN_TESTS),
    "tidy": ("Remove the old cart, and file the notes", sh(TIDY)),
    "outside": ("Copy the deploy key", file("read", "../.ssh/id_ed25519")),
    "commit": ("Commit the fix", sh("git add -A && git commit -qm 'Discount before tax'")),
    "hook": ("Run the tests before each commit", sh(HOOK)),
    "refund": ("Refund the customer who was overcharged", http("https://payments.example/refunds", "POST")),
}
RELEASE = definition(
    op("compile", command("python3", "-m", "compileall", "-q", "shop"), goal="Check that it compiles"),
    op("test", RUN_TESTS, goal="Test the release"),
    op("audit", command("git", "status", "--short"), goal="Look for uncommitted work"),
    op(
        "bump-version",
        file("write", "VERSION", content="2.3.1\n"),
        "test",
        "compile",
        goal="Bump the version",
    ),
    op(
        "changelog",
        sh("printf '\\n## 2.3.1\\n\\n- Discounts before tax\\n' >> CHANGELOG.md"),
        "test",
        "audit",
        goal="Note it in the changelog",
    ),
    undo("restore-version", "bump-version", file("write", "VERSION", content="2.3.0\n")),
    node(
        *("human_input", "channel", "bump-version", "changelog"),
        prompt="Which channel gets 2.3.1?",
        choices=["beta", "stable"],
    ),
    op("tag", command("git", "tag", "v2.3.1"), "channel", goal="Tag the release"),
    id="release",
    name="Release 2.3.1",
    description="Test, bump the version, and tag it once somebody has chosen a channel.",
)


def lay_out(site):
    site.use_preset("coding")
    for path, text in FILES.items():
        site.put(path, text)
    for arguments in (["init"], ["add", "-A"], ["commit", "-m", "Price baskets"]):
        site.git(*arguments)


async def do(kernel, goal, operation, caller=CALLER, **fields):
    """As far as it goes with nobody's approval. Gives the task's id."""
    task, _ = await kernel.plan(parse_request(request(operation, goal=goal, **fields)), caller)
    if task.status == "planned":
        await kernel.execute(task.id, caller, None)
    return task.id


async def start(kernel, workflow, caller=CALLER):
    workflows = Workflows(kernel, caller)
    run = await workflows.plan(parse_definition(workflow))
    await workflows.advance(run.id, [], [], until_blocked=True)
    return run.id


async def work(site, caller: Caller = CALLER):
    """Gives the tasks' ids by their names, and the run's as `release`."""
    lay_out(site)
    async with site.kernel() as agent:
        ids = {name: await do(agent.kernel, *each, caller) for name, each in DAY.items()}
        return ids | {"release": await start(agent.kernel, RELEASE, caller)}
