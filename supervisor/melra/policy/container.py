"""The policy's `sandbox.container`. It takes no flags for the engine, since one could undo confinement."""

from typing import Annotated, Literal

from pydantic import Field

from melra.contract.wire import Wire


class ContainerPolicy(Wire):
    engine: Literal["podman", "docker"] = "podman"
    image: Annotated[str, Field(pattern=r"^[0-9A-Za-z][0-9A-Za-z_.:/@-]{0,511}$")]
