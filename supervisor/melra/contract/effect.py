"""What planning learns about an operation: its class, its target and its footprint."""

from melra.contract.wire import EffectClass, Record, Risk, Trait

PRIVATE_DISPLAY = "private"


class Reach(Record):
    """What may be reached through a proxy."""

    hosts: list[str] | None = None
    # Those of the caller's own jobs.
    ports: list[int] | None = None
    credentials: list[str] | None = None


class Checks(Reach):
    # Such as `http.get:https://example.com/refunds/*`, with a star for each token.
    requests: list[str] = []


class LaneLimits(Record):
    """What may land, of all that the footprint names. With no branch it is a reviewer's: nothing does."""

    writable: list[str] = []
    branch: str | None = None


class Footprint(Reach):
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
    # The ports on which a job is reached from this machine.
    published: list[int] | None = None
    # Domains that policy lists, from which a page may load too: on the web's ports, and never this machine.
    domains: list[str] | None = None
    # The origin of the page that it acts on, and then those of the frames in it that it acts on.
    origins: list[str] | None = None
    # The desktop that it is on: `private`, or the name of a real display, such as `:0`.
    display: str | None = None
    # What the verifiers of its evidence may reach. The effect itself may not.
    checks: Checks | None = None
    # The Git tree that a gate's command saw in place of the workspace. What it wrote there was thrown away.
    tree: str | None = None
    # For a command that is given hosts, credentials or hidden paths: its program, if that is the workspace's.
    program: str | None = None
    # The mesh's agents and controllers that it acts on, by name.
    mesh: list[str] | None = None
    # For a mutation in a lane. No supervisor without that very lane runs it.
    lane: LaneLimits | None = None
    # There is no sandbox, so nothing holds the effect to the rest of this.
    unconfined: bool | None = None
    limits: dict[str, int] | None = None

    @property
    def is_entrusted(self) -> bool:
        return bool(self.hosts or self.credentials or self.reveal)

    @property
    def is_on_a_real_display(self) -> bool:
        return self.display not in (None, PRIVATE_DISPLAY)

    @property
    def has_a_way_out(self) -> bool:
        """Whether it can change the world other than through a change set."""
        return bool(self.direct or self.hosts or self.origins or self.mesh or self.display)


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

    @property
    def reaches_past_its_change_set(self) -> bool:
        """A job is sandboxed too, but what it has been sent, on a port or as input, cannot be taken back."""
        to_a_job = self.footprint.ports or self.footprint.scratch or self.capability == "terminal.send"
        return self.footprint.has_a_way_out or bool(to_a_job)
