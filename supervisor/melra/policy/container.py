"""The policy's `sandbox.container`."""

from typing import Literal

from melra.contract.wire import Wire


class ContainerPolicy(Wire):
    engine: Literal["podman", "docker"] = "podman"
