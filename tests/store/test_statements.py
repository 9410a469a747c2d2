"""Both databases must take each table's statements, even those that no other test sends to both."""

import inspect
import typing
from collections.abc import Iterable, Iterator
from contextlib import suppress
from types import UnionType

from melra.contract.errors import MelraError
from melra.store.store import open_store

TABLES = ("tasks", "leases", "chain", "journal", "grants", "memories", "mesh", "workflows", "standing")
PLAIN = {str: "x", int: 1, float: 1.0, bool: True, bytes: b"x"}


def example_of(kind):
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if origin is typing.Literal:
        return parts[0]
    if origin in (UnionType, typing.Union):
        return example_of(parts[0])
    if origin and issubclass(origin, Iterable) and len(parts) == 1:
        return [example_of(parts[0])]
    return PLAIN[kind]


def calls_with_plain_arguments(records):
    for table in TABLES:
        for name, method in inspect.getmembers(type(getattr(records, table)), inspect.isfunction):
            with suppress(KeyError):
                kinds = typing.get_type_hints(method)
                if not name.startswith("_") and kinds.pop("return"):
                    yield table, name, {each: example_of(kind) for each, kind in kinds.items()}


async def complaint_about(store, ask):
    """Each call is rolled back. A row that is not there, or that a constraint forbids, is no fault."""

    def work(records):
        if isinstance(found := ask(records), Iterator):
            list(found)
        records.connection.execute("SELECT 1").fetchone()
        raise LookupError

    try:
        await store.write(work)
    except Exception as error:
        said = error.cause if isinstance(error, MelraError) else str(error)
        return said if any(each in said for each in ("does not exist", "no such", "syntax")) else None


async def test_every_method_that_takes_plain_values_is_understood(site):
    async with open_store(site.home, site.environment, create=True) as store:
        calls = await store.read(lambda records: list(calls_with_plain_arguments(records)))
        complaints = {}
        # PostgreSQL prepares a statement when it comes again, and is then stricter about types.
        for table, name, arguments in [call for call in calls for _ in range(2)]:

            def ask(records, table=table, name=name, arguments=arguments):
                return getattr(getattr(records, table), name)(**arguments)

            if said := await complaint_about(store, ask):
                complaints[f"{table}.{name}"] = said
        assert await complaint_about(
            store, lambda records: records.connection.execute("SELECT nothing_such(1)")
        )
    assert complaints == {}
    assert len(calls) > 70
