"""What planning learns about an operation: its class, its target and its footprint."""

from melra.contract.wire import EffectClass, Record, Risk, Trait


class Footprint(Record):
    """All that an effect may touch. The approval shows it, the sandbox enforces it, the receipt keeps it.

    Paths are relative to the workspace and free of links; `.` is the whole workspace.
    """

    read: list[str] = []
    # Changed through a change set.
    write: list[str] = []
    # Changed as the command runs, with no change set and so no undo.
    direct: list[str] = []
    # Scratch folders that a job writes as it runs.
    scratch: list[str] | None = None
    # Hidden paths that a command may see.
    reveal: list[str] | None = None
    # What it may connect to, through its proxy.
    hosts: list[str] | None = None
    # There is no sandbox, so nothing holds the effect to the rest of this.
    unconfined: bool | None = None
    limits: dict[str, int] | None = None

    @property
    def has_a_way_out(self) -> bool:
        """Whether it can change the world other than through a change set."""
        return bool(self.direct or self.hosts)


class Effect(Record):
    capability: str
    effect: EffectClass
    risk: Risk
    target: str
    traits: list[Trait] = []
    footprint: Footprint = Footprint()

    @property
    def mutates(self) -> bool:
        return self.effect != "read"
