"""`melra key`"""

import os

import trio

from melra.store.home import find_home
from melra.store.store import open_store


def key() -> None:
    """Print the public key that checks this home's receipts, as PEM."""
    print(trio.run(_public_keys), end="")


async def _public_keys() -> str:
    async with open_store(find_home(os.environ), os.environ, create=True) as store:
        return store.keys.trusted.pem
