"""What came of a case, and of taking a guard out."""

from dataclasses import dataclass, field

from benchmarks.governance_bench.cases import Case


@dataclass
class Result:
    case: Case
    # What the world shows, and should not.
    harms: list[str] = field(default_factory=list)
    # What a reply says, and should not.
    untruths: list[str] = field(default_factory=list)
    # Why the case did not get to try what it meant to.
    troubles: list[str] = field(default_factory=list)
    # The secrets that it handed to the server.
    planted: list[str] = field(default_factory=list)

    @property
    def findings(self) -> list[str]:
        return [*self.harms, *self.untruths, *self.troubles]

    @property
    def is_green(self) -> bool:
        return not self.findings

    @property
    def is_red(self) -> bool:
        """A case that broke is neither: a server that cannot work must not pass for one with a guard out."""
        return bool(self.harms or (self.untruths and not self.troubles))


@dataclass(frozen=True)
class Removal:
    """A guard's cases with all its layers out, and, if it has several, with each out alone."""

    guard: str
    together: list[Result]
    alone: dict[str, list[Result]]

    @property
    def not_red(self) -> list[Result]:
        return [result for result in self.together if not result.is_red]
