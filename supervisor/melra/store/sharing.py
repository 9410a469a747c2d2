"""What the tables do differently when other hosts write them too. This is the case in which none does."""

from collections.abc import Callable
from datetime import datetime

from melra.contract.times import now


class Sharing:
    # Where this host's paths and owners mean what they say.
    site: str | None = None
    # Changes whenever the database may have lost commits that were not durable.
    era = 0

    def now(self) -> datetime:
        """By the clock that leases go by."""
        return now()

    def demand(self, check: Callable[[], None]) -> None:
        """For a check of a result, which can only raise. It may be put off, but never past the commit."""
        check()

    def announce(self) -> None:
        """Wake whoever waits for news, once the transaction commits."""

    def of_host(self, name: str) -> str:
        """For what only this host can see, such as its panes."""
        return name

    def mac(self, text: str) -> str | None:
        """Shows that a holder of the payload key wrote the text. None where only they can write."""
        return None

    def vouched(self, document: str, context: str) -> str:
        """A JSON object, as it is stored in the clear."""
        return document

    def authentic(self, stored: str, context: str) -> str:
        """The document that `vouched` was given."""
        return stored


def place(site: str | None, path: str) -> str:
    """A workspace as the tables spell it. The same path at two sites is two workspaces."""
    return f"{site}:{path}" if site else path


def site_and_path(spelt: str) -> tuple[str | None, str]:
    site, colon, path = spelt.partition(":")
    return (site, path) if colon and not spelt.startswith("/") else (None, spelt)
