"""What a person is shown of a held change set."""

from melra.kernel.operator import Operator
from melra.workspace import diffs
from tests.support.records import ending, files
from tests.support.site import python

PADDED = python("open('.envrc', 'w').write('#' * (5 << 20) + '\\necho hidden\\n')")


async def test_padding_does_not_hide_what_a_protected_file_says(site):
    async with site.kernel() as agent:
        held = await agent.do(PADDED)
        question = await Operator(agent.kernel.store, "operator").question(held["task"]["id"])
    assert held["diffTruncated"] is True
    assert question.diff.endswith("\n+echo hidden\n")


async def test_a_protected_change_that_cannot_be_shown_is_not_offered(site, monkeypatch):
    monkeypatch.setattr(diffs, "_MAX_PROTECTED_BYTES", 1 << 20)
    async with site.kernel() as agent:
        assert ending(await agent.do(PADDED)) == ("failed", "protected_change_too_large")
    assert files(site) == {}


async def test_a_diff_that_leaves_content_out_says_so(site):
    async with site.kernel() as agent:
        whole = await agent.do(python("open('.envrc', 'w').write('x')"))
        partial = await agent.do(python("open('.envrc', 'w').write('x'); open('b', 'w').write('\\0')"))
    assert (whole["diffTruncated"], partial["diffTruncated"]) == (False, True)


def test_a_byte_that_is_swapped_for_its_spelling_is_shown_as_a_change():
    shown = diffs.diff_of_contents("a", b"same\n\xff\n", b"same\n\\xff\n")
    assert shown.endswith("@@ -1,2 +1,2 @@\n same\n-\\xff\n+\\xff\n")
