"""JSON has one kind of number, and many programs write a whole one with a point."""

from tests.support.commands import printed
from tests.support.site import file, request


def test_a_whole_number_with_a_point_is_accepted_in_a_request_and_a_policy(site):
    site.set_policy(approvalTtlMs=60000.0)
    done = printed(site.cli("run", stdin=request(file("list", "."), budget={"maxDurationMs": 5000.0})))
    assert done["task"]["request"]["budget"]["maxDurationMs"] == 5000
