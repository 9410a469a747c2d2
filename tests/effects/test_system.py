import os
import platform


async def test_system_info_is_answered_by_the_supervisor_in_the_contracts_shape(site):
    async with site.kernel() as agent:
        done = await agent.ok({"kind": "system", "action": "info"})
    output, receipt = done["output"], done["receipt"]
    assert 0 < output.pop("freeMemoryBytes") < output.pop("totalMemoryBytes")
    assert 1 <= output.pop("cpuCount") <= os.cpu_count()
    assert output.pop("architecture") in ("x64", "arm64")
    assert output == {
        "platform": "linux",
        "release": platform.release(),
        "hostname": platform.node(),
        "pythonVersion": platform.python_version(),
        "execution": {"attempts": 1, "retried": False},
    }
    assert (receipt["target"], receipt["effect"]) == ("local-system", "read")
    assert receipt["sandbox"] == {"backend": "supervisor"}
