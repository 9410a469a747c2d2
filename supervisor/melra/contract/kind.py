"""What the kernel needs to know of an operation, whatever its kind. A kind overrides what differs for it."""

from typing import ClassVar

from melra.contract.canonical import JsonObject
from melra.contract.effect import Effect
from melra.contract.wire import Wire


class BaseOperation(Wire):
    # Fields, by their names on the wire, that may differ between the tasks of one standing approval.
    free_fields: ClassVar[frozenset[str]] = frozenset()
    # Fields whose text is taken out of the stored plan once the task has run.
    fleeting_fields: ClassVar[tuple[str, ...]] = ()
    # Whether its footprint is just the files that it names, so that their diff says all that it does.
    acts_on_named_files: ClassVar[bool] = False
    # Whether it takes or brings files of which its target says nothing.
    carries_files: ClassVar[bool] = False
    # Whether it changes the store itself, which no journal covers.
    changes_the_store: ClassVar[bool] = False

    def targets_of(self, effect: Effect) -> list[str]:
        """All that a standing approval's glob must match."""
        return [effect.target]

    def as_shown(self) -> JsonObject:
        """For the person who decides on it. `content` is shown as a block of text."""
        return self.to_json()

    def may_have_counted(self, output: JsonObject | None, error_code: str, *, sent: bool) -> bool:
        """Whether a task that did not succeed still uses up a grant. `sent` is whether a host got bytes."""
        return sent and output is not None
