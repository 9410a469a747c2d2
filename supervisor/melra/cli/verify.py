"""`melra verify`"""

import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

import trio

from melra.cli import opening, shell
from melra.cli.progress import ProgressBar
from melra.contract.errors import MelraError
from melra.receipts.chain import Head
from melra.receipts.checking import Report, check_export, read_heads
from melra.receipts.signing import TrustedKeys
from melra.store.checking import check_against, check_store
from melra.store.home import find_home
from melra.store.keys import trusted_keys
from melra.store.membership import shared_database
from melra.store.store import Records

_MAX_KEY_BYTES = 1 << 20


def verify(
    file: Path | None = None, /, *, key: str | None = None, partial: bool = False, head: Path | None = None
) -> None:
    """Check the store's chain, or an export. Exits 1, naming the first bad entry, if it is not whole.

    Parameters
    ----------
    file
        An export; `-` reads a pipe. With --key, it needs no home.
    key
        A file of public keys, as `melra key` prints them. By default, the home's, or its fleet's.
    partial
        Accept receipts that come with no signed head. This cannot show that none was removed.
    head
        A file of heads from `melra export --head`, kept elsewhere. The store must go on from each.
    """
    if file and head:
        raise MelraError("usage", "--head checks the store, not an export.", "Leave one of the two out.")
    trusted, kept, compared = public_keys(key), [], 0
    if head:
        with opened(head, "head_unreadable") as stream:
            kept = read_heads(stream, trusted)
    with ProgressBar("entries") as bar:
        if file is None:
            report, compared = trio.run(_check_store, trusted if key else None, kept, bar)
        else:
            report = _check_file(file, trusted, bar, partial=partial)
    if not shell.for_a_person():
        shell.print_json({"verified": True, **report.to_json(), **({"keptHeads": compared} if head else {})})
        return
    extent = "the whole chain" if report.complete else "a signed selection"
    if report.complete and (pruned := sum(chain.pruned for chain in report.chains)):
        extent = f"the chain after its first {pruned} entries, which were pruned"
    if report.partial:
        extent = "entries with no head, so some may have been removed"
    keys = ", ".join(report.key_ids) or "none"
    print(
        f"Verified {extent}. Entries: {report.entries}. Receipts: {report.counts['receipt']}. Keys: {keys}."
    )
    if head:
        print(f"Kept heads that it goes on from: {compared}.")


def public_keys(key: str | None) -> TrustedKeys:
    if key and "-----BEGIN" in key:
        return TrustedKeys.from_pem(os.fsencode(key))
    if key:
        with opened(Path(key), "public_key_unreadable") as stream:
            return TrustedKeys.from_pem(stream.read(_MAX_KEY_BYTES))
    home = find_home(os.environ)
    if not home.exists():
        raise MelraError(
            "public_key_required",
            f"There is no home at {home} to take a key from.",
            "Pass --key with the signer's `melra key`, got by a way that you trust.",
        )
    return trio.run(_fleets_keys) if shared_database(home, os.environ) else trusted_keys(home)


async def _fleets_keys() -> TrustedKeys:
    async with opening.existing_store() as store:
        return await store.read(lambda _: store.keys.trusted)


def opened(path: Path, code: str) -> BinaryIO:
    """Close each before opening the next, which is how a second `-` is noticed."""
    if str(path) == shell.STDIN:
        if sys.stdin.closed:
            raise MelraError("usage", "Two arguments are `-`, and there is one pipe.", "Put one in a file.")
        return sys.stdin.buffer
    try:
        return path.open("rb")
    except OSError as error:
        raise MelraError(code, f"{path} cannot be read ({error.strerror}).", "Check the path.") from None


def _check_file(file: Path, trusted: TrustedKeys, bar: ProgressBar, *, partial: bool) -> Report:
    def share_read(_: int) -> float | None:
        size = os.fstat(stream.fileno()).st_size
        return stream.tell() / size if size and stream.seekable() else None

    with opened(file, "export_unreadable") as stream:
        return check_export(stream, trusted, partial=partial, note=lambda _: bar.step(share_read))


async def _check_store(trusted: TrustedKeys | None, kept: list[Head], bar: ProgressBar) -> tuple[Report, int]:
    def check(records: Records) -> tuple[Report, int]:
        total = sum(map(records.chain.span, records.chain.chains()))

        def watch(lines: Iterable[str]) -> Iterator[str]:
            for line in lines:
                yield line
                bar.step(lambda steps: steps / total)
            bar.say("Checking the tasks against their receipts")

        # The home's keys as of this transaction, since they may just have been rotated.
        report = check_store(records, trusted or store.keys.trusted, watch)
        return report, check_against(records, report, kept)

    async with opening.existing_store() as store:
        return await store.read(check)
