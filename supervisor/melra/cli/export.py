"""`melra export`"""

import json
import os
import sys
from typing import Annotated

import trio
from cyclopts import Parameter

from melra.cli import opening, shell
from melra.cli.inspect import task_document
from melra.contract.canonical import JsonObject, canonical
from melra.contract.errors import MelraError
from melra.contract.times import moment
from melra.receipts import checking
from melra.receipts.chain import HEAD_TYPE
from melra.store.keys import Keys
from melra.store.store import Records


def export(
    task: str | None = None,
    /,
    *,
    everything: Annotated[bool, Parameter(name="--all")] = False,
    head: bool = False,
    since: str | None = None,
    until: str | None = None,
    workspace: str | None = None,
    owner: str | None = None,
) -> None:
    """Print one task, or the whole chain as JSON lines, with a signed head for `melra verify`.

    Parameters
    ----------
    task
        Its id, or the start of it.
    everything
        The whole chain.
    head
        Check the whole chain, and print only its signed head, to keep elsewhere for `melra verify --head`.
    since
        With --all: entries from this date or time on, or of a span such as 8h. With no zone it is UTC.
    until
        With --all: entries before this date or time.
    workspace
        With --all: entries of this workspace.
    owner
        With --all: entries of this owner, such as uid:1000.
    """
    selection = {
        "since": since and moment(since),
        "until": until and moment(until),
        "workspace": workspace and os.path.realpath(workspace),
        "owner": owner,
    }
    if everything + head + (task is not None) != 1 or (not everything and any(selection.values())):
        raise MelraError(
            "usage", "Export takes a task, --head, or --all with any filters.", "See `melra export --help`."
        )
    trio.run(_export, task, {name: value for name, value in selection.items() if value}, head)


async def _export(id_prefix: str | None, selection: JsonObject, only_heads: bool) -> None:
    async with opening.existing_store() as store:
        if id_prefix is None:
            await store.read(lambda records: _print_chains(records, store.keys, selection, only_heads))
        else:
            await store.read(lambda records: _print_task(records, store.keys, id_prefix))


def _print_task(records: Records, keys: Keys, id_prefix: str) -> None:
    document = task_document(records, id_prefix)
    task_id = document["task"]["id"]
    # The head vouches for these receipts, so it must not be signed over a damaged store.
    receipts = records.chain.authentic(task_id, "receipt")
    if [receipt["receiptId"] for receipt in receipts] != document["task"]["receiptIds"]:
        raise MelraError(
            "entry_missing", "The chain lacks a receipt that the task cites.", "Run `melra verify`."
        )
    chains: dict[str, list[JsonObject]] = {}
    for receipt in receipts:
        chains.setdefault(receipt["chain"]["id"], []).append(receipt)
    heads = {
        chain: checking.export_head(records.chain.head_of(chain), its, {"taskId": task_id}, keys.signer)
        for chain, its in (chains or {keys.host_id: []}).items()
    }
    if len(heads) == 1:
        shell.print_json(document | {"head": heads.popitem()[1]})
        return
    # One host parked it and another resolved it. A task's document has room for one chain only.
    for chain, its in chains.items():
        for each in (*its, heads[chain]):
            _print_line(canonical(each).decode())


def _print_line(line: str) -> None:
    sys.stdout.buffer.write((shell.visible(line) if sys.stdout.isatty() else line).encode() + b"\n")


def _print_chains(records: Records, keys: Keys, selection: JsonObject, only_heads: bool) -> None:
    def keep(entry: JsonObject) -> bool:
        return bool(selection.get("since", "") <= entry["recordedAt"] < selection.get("until", "~")) and all(
            selection.get(name) in (None, entry[name]) for name in ("workspace", "owner")
        )

    uncited = records.tasks.without_their_receipt()
    for chain in records.chain.chains() or [keys.host_id]:
        lines, head = records.chain.lines(chain), records.chain.signed_head(chain)
        for line in checking.export(lines, head, keys.trusted, keys.signer, selection, keep):
            # A head must not be signed over a store that lacks what its tasks cite.
            if uncited and json.loads(line)["type"] == HEAD_TYPE:
                cause = f"The chain lacks the record of task {uncited}."
                raise MelraError("entry_missing", cause, "Run `melra verify`.")
            if only_heads and json.loads(line)["type"] != HEAD_TYPE:
                continue
            # Another host's own head stays good when this host's key is retired.
            _print_line(head if only_heads and head and chain != keys.host_id else line)
