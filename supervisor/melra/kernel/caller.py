"""Who is calling, as the transport knows it, whatever a request claims."""

import os
from dataclasses import dataclass
from typing import Self


@dataclass(frozen=True)
class Caller:
    owner: str

    @classmethod
    def local(cls) -> Self:
        """Whoever started this process, and so holds its stdin."""
        return cls(f"uid:{os.geteuid()}")
