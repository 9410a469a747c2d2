"""Who is calling, as the transport knows it, whatever a request claims."""

import os
from dataclasses import dataclass
from typing import Self

from melra.contract.request import Principal
from melra.contract.task import Boundary


@dataclass(frozen=True)
class Caller:
    owner: str
    boundary: Boundary = "none"
    # Whether others may be served by the same supervisor, so that it is held to a share.
    shares: bool = False
    # An OAuth client, which heads the identity of each of its requests.
    client: Principal | None = None

    @classmethod
    def local(cls) -> Self:
        """Whoever started this process, and so holds its stdin."""
        return cls(f"uid:{os.geteuid()}")
