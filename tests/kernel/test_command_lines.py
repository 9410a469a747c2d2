import pytest

from tests.support.records import stored_bytes
from tests.support.site import command


@pytest.mark.parametrize(
    "line", ["mysql --password hunter2", "curl -u ana:hunter2 x", "./db --token=hunter2"]
)
@pytest.mark.parametrize("unsafe_local", [False, True])
async def test_a_secret_in_a_whole_command_line_is_not_stored_in_the_clear(site, line, unsafe_local):
    async with site.kernel(unsafe_local=unsafe_local) as agent:
        await agent.do(command(line))
    stored = stored_bytes(site)
    assert line.split()[0].encode() in stored
    assert b"hunter2" not in stored


async def test_a_key_in_a_whole_command_line_is_not_stored_in_lower_case(site):
    async with site.kernel() as agent:
        task = await agent.plan(command("aws configure set id AKIAIOSFODNN7EXAMPLE"))
    assert "iosfodnn7" not in (str(task) + site.cli("export", "--all").stdout).lower()
