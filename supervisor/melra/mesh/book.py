"""The mesh's records, typed, within one of the store's transactions."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeVar

from pydantic import ValidationError

from melra.mesh import bell
from melra.mesh.records import Stored
from melra.store.database import damaged
from melra.store.home import find_home
from melra.store.store import Records, Store

S = TypeVar("S", bound=Stored)
T = TypeVar("T")
FINISHED_LISTED = 1000


def find_mesh_home(environment: Mapping[str, str]) -> Path:
    named = environment.get("HERDR_MESH_STATE_DIR")
    return Path(os.path.realpath(os.path.expanduser(named))) if named else find_home(environment)


class Page:
    def __init__(self, records: Records, workspace: str, owner: str) -> None:
        self.records, self.workspace, self.owner = records, workspace, owner

    def put(self, record: S) -> S:
        where = {"workspace": self.workspace, "owner": self.owner}
        self.records.mesh.put(record.stored_as, record.key, record.to_text(), live=record.is_live, **where)
        return record

    def find(self, kind: type[S], key: str) -> S | None:
        found = self.records.mesh.find(kind.stored_as, key)
        return None if found is None else _parsed(kind, found)

    def get(self, kind: type[S], key: str) -> S:
        """For a record that another one names."""
        if (found := self.find(kind, key)) is None:
            raise damaged(f"mesh {kind.stored_as}")
        return found

    def live(self, kind: type[S]) -> list[S]:
        return [_parsed(kind, each) for each in self.records.mesh.newest(kind.stored_as, live=True)]

    def recent(self, kind: type[S]) -> list[S]:
        """The last that have finished, and then all that have not."""
        finished = self.records.mesh.newest(kind.stored_as, live=False, limit=FINISHED_LISTED)
        return [*(_parsed(kind, each) for each in finished), *self.live(kind)]

    def drop(self, kind: type[Stored], key_prefix: str) -> None:
        self.records.mesh.drop(kind.stored_as, key_prefix)


class Book:
    def __init__(self, store: Store, workspace: str, owner: str) -> None:
        self.store, self._workspace, self._owner = store, workspace, owner

    async def read(self, work: Callable[[Page], T]) -> T:
        return await self.store.read(lambda records: work(Page(records, self._workspace, self._owner)))

    async def write(self, work: Callable[[Page], T], *, durable: bool = True, news: bool = False) -> T:
        """`news` wakes whoever waits on the mesh, in any process."""
        result = await self.store.write(
            lambda records: work(Page(records, self._workspace, self._owner)), durable=durable
        )
        if news:
            bell.ring(self.store.home)
        return result


def _parsed(kind: type[S], document: bytes) -> S:
    try:
        return kind.model_validate_json(document)
    except ValidationError:
        raise damaged(f"mesh {kind.stored_as}") from None
