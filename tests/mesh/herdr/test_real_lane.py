import sys

from melra.mesh.records import Activity
from tests.mesh.herdr.rig import rigged, until

LANE = (sys.executable, "-P", "-X", "utf8", "-m", "melra.mesh.lane")


async def test_a_jailed_agent_takes_a_prompt_and_cannot_reach_herdr(site):
    async with rigged(site) as rig:
        tab, lease = await rig.reserve("reviewer")
        settings = {name: value for name, value in site.environment.items() if name.startswith("MELRA_")}
        await rig.run_lane(tab, lease, [*LANE, lease.lease_id], settings)
        agent = await rig.becomes("reviewer", "idle")
        assert agent.is_of(lease)

        reach = f"do\nconnect({rig.panes.server!r})"
        await rig.panes.prompt(agent, reach)
        await rig.shows(tab.pane_id, "● ENOENT")
        unjailed = await rig.by_hand("helper")
        await rig.panes.prompt(unjailed, reach)
        await rig.shows(unjailed.pane_id, "● true")

        await rig.panes.close(tab)

        async def has_checked_out():
            return not await rig.book.read(lambda page: page.live(Activity))

        await until(has_checked_out)
