"""`melra key`"""

import os

import trio

from melra.cli import opening, shell
from melra.kernel.caller import Caller
from melra.store.checking import check_store
from melra.store.home import find_home
from melra.store.keys import draft_signing_key
from melra.store.rotation import keys_held
from melra.store.store import Store, open_store


def key(*, rotate: bool = False) -> None:
    """Print the public keys that check this home's receipts, as PEM.

    Parameters
    ----------
    rotate
        First replace the signing key, and delete the old one. Running supervisors follow by themselves.
    """
    print(trio.run(_rotate if rotate else _public_keys), end="")


async def _public_keys() -> str:
    async with open_store(find_home(os.environ), os.environ, create=True) as store:
        return await _bundle(store)


async def _rotate() -> str:
    async with opening.existing_store() as store:
        with keys_held(store.home, to_change=True):
            # The new key would vouch for whatever is there.
            await store.read(lambda records: check_store(records, store.keys.trusted))
            retired, successor = store.keys.signer.key_id, draft_signing_key(store.home)
            await store.write(lambda records: records.chain.hand_over(successor, Caller.local().owner))
            bundle = await _bundle(store)
    shell.tell(f"Retired {retired}. Signing with {successor.key_id}. Hand out these keys, and back up again.")
    return bundle


async def _bundle(store: Store) -> str:
    # Within a transaction, which first completes any rotation.
    return await store.read(lambda _: store.keys.trusted.pem)
