"""A home's identity and keys.

payload.key               seals payloads, unless MELRA_PAYLOAD_KEY is set
keys/host-id              names this host and its chain
keys/signing.pem          the private key that signs now
keys/public/<keyId>.pem   every key that has ever signed here, and where it was retired
keys/next-<keyId>.pem     the private key that a rotation is about to put in place
"""

import base64
import errno
import os
import re
import stat
import tempfile
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Final

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    load_pem_private_key,
)

from melra.contract.errors import MelraError
from melra.receipts.signing import Retirement, Signer, TrustedKeys
from melra.store.saving import sync_folder
from melra.store.sealing import PAYLOAD_KEY_VARIABLE, Sealer

_MAX_FILE_BYTES: Final = 4096
_BASE64URL_256_BITS: Final = re.compile(r"\s*([A-Za-z0-9_-]{43})=?\s*")
_UUID: Final = re.compile("[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
# The permission bits that others must not have.
_SECRET: Final = 0o077
_PUBLIC: Final = 0o022
_RESTORE: Final = "Restore it from a backup, or set MELRA_HOME to a new folder to start afresh."


@dataclass(frozen=True, slots=True)
class Keys:
    host_id: str
    signer: Signer
    trusted: TrustedKeys
    sealer: Sealer


def open_keys(home: Path, environment: Mapping[str, str], *, create: bool) -> Keys:
    """Pass `create=False` once a database exists, so that a lost key is never silently replaced."""
    sealer = _sealer_from_environment(environment)
    folder = home / "keys"
    with _explaining_os_errors(home):
        if create:
            for path in (home, folder, folder / "public"):
                _make_folder(path)
        _check_keyring_folders(home)

        def load(path: Path, closed_bits: int, make: Callable[[], str]) -> str:
            if create:
                _create_once(path, make)
            return _read(path, closed_bits)

        path = folder / "host-id"
        host_id = load(path, _PUBLIC, lambda: f"{uuid.uuid4()}\n").strip()
        if not _UUID.fullmatch(host_id):
            raise _damaged(path, "a UUID")

        path = folder / "signing.pem"
        signer = _signer(path, load(path, _SECRET, _new_signing_key))
        public_path = folder / "public" / f"{signer.key_id}.pem"
        if not create and not os.path.lexists(public_path):
            cause = f"{public_path} is missing: either it was lost, or {path} is not this home's key."
            raise MelraError("key_missing", cause, _RESTORE)
        load(public_path, _PUBLIC, lambda: signer.public_pem)

        if sealer is None:
            path = home / "payload.key"
            sealer = _sealer(load(path, _SECRET, _new_payload_key))
            if sealer is None:
                raise _damaged(path, "256 bits in base64url")
    return Keys(host_id, signer, trusted_keys(home), sealer)


def trusted_keys(home: Path) -> TrustedKeys:
    """Every public key of the keyring. Reads no private key, and creates nothing."""
    folder = home / "keys" / "public"
    with _explaining_os_errors(home):
        _check_keyring_folders(home)
        pems = [_read_public_key(path) for path in sorted(folder.iterdir()) if path.suffix == ".pem"]
    if not pems:
        raise _missing(folder / "*.pem")
    return TrustedKeys.from_pem("".join(pems).encode())


def draft_signing_key(home: Path) -> Signer:
    """Makes the next key, and removes any that a rotation left unused. Hold `keys_held` for it."""
    folder, pem = home / "keys", _new_signing_key()
    signer = _signer(folder, pem)
    with _explaining_os_errors(home):
        for unused in folder.glob("next-*.pem"):
            (folder / "public" / unused.name.removeprefix("next-")).unlink(missing_ok=True)
            unused.unlink()
        # What a crash left of an earlier draft may be a second name for the key that is being retired.
        for leftover in folder.glob(".*.pem.*.tmp"):
            leftover.unlink()
        _create_once(_draft_path(home, signer.key_id), lambda: pem)
        _create_once(folder / "public" / f"{signer.key_id}.pem", lambda: signer.public_pem)
    return signer


def is_drafted(home: Path, key_id: str) -> bool:
    return os.path.lexists(_draft_path(home, key_id))


def install_signing_key(home: Path, key_id: str, retirement: Retirement) -> None:
    """Replaces the old private key with the draft. Any number of processes may do it at once."""
    public = home / "keys" / "public" / f"{retirement.key_id}.pem"
    with _explaining_os_errors(home):
        pem = _read_public_key(public)
        if retirement.line not in pem:
            with tempfile.NamedTemporaryFile(dir=public.parent, prefix=".", delete=False) as draft:
                draft.write((retirement.line + pem).encode())
                draft.flush()
                os.fsync(draft.fileno())
            os.replace(draft.name, public)
        sync_folder(public.parent)
        with suppress(FileNotFoundError):
            os.replace(_draft_path(home, key_id), home / "keys" / "signing.pem")
        sync_folder(home / "keys")


def reread_signing_keys(home: Path, keys: Keys) -> Keys:
    path = home / "keys" / "signing.pem"
    with _explaining_os_errors(home):
        signer = _signer(path, _read(path, _SECRET))
    return replace(keys, signer=signer, trusted=trusted_keys(home))


def _draft_path(home: Path, key_id: str) -> Path:
    return home / "keys" / f"next-{key_id}.pem"


def _sealer_from_environment(environment: Mapping[str, str]) -> Sealer | None:
    text = environment.get(PAYLOAD_KEY_VARIABLE)
    if not text:
        return None
    sealer = _sealer(text)
    if sealer is None:
        raise MelraError(
            "payload_key_invalid",
            f"{PAYLOAD_KEY_VARIABLE} is not 256 bits in base64url (43 characters).",
            "Correct it, or unset it. `openssl rand -base64 32 | tr '+/' '-_'` makes a new key.",
        )
    return sealer


def _sealer(text: str) -> Sealer | None:
    match = _BASE64URL_256_BITS.fullmatch(text)
    return Sealer(base64.urlsafe_b64decode(match[1] + "=")) if match else None


def _signer(path: Path, pem: str) -> Signer:
    with suppress(ValueError, TypeError, UnsupportedAlgorithm):
        key = load_pem_private_key(pem.encode(), password=None)
        if isinstance(key, Ed25519PrivateKey):
            return Signer(key)
    raise _damaged(path, "an unencrypted Ed25519 private key in PEM")


def _read_public_key(path: Path) -> str:
    pem = _read(path, _PUBLIC)
    with suppress(MelraError):
        # Nearly any 32 bytes load as a key, so only the name can show damage.
        if TrustedKeys.from_pem(pem.encode()).key_ids == [path.stem]:
            return pem
    raise _damaged(path, "the Ed25519 public key that it is named after")


def _new_signing_key() -> str:
    key = Ed25519PrivateKey.generate()
    return key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode()


def _new_payload_key() -> str:
    return base64.urlsafe_b64encode(os.urandom(32)).decode().rstrip("=") + "\n"


def _make_folder(path: Path) -> None:
    if not path.exists():
        if not path.parent.exists():
            _make_folder(path.parent)
        with suppress(FileExistsError):
            path.mkdir(mode=0o700)
        sync_folder(path.parent)


def _create_once(path: Path, make: Callable[[], str]) -> None:
    """The file appears whole or not at all. A link never replaces, so of racing processes the first wins."""
    if not os.path.lexists(path):
        with tempfile.NamedTemporaryFile(dir=path.parent, prefix=f".{path.name}.", suffix=".tmp") as draft:
            draft.write(make().encode())
            draft.flush()
            os.fsync(draft.fileno())
            with suppress(FileExistsError):
                os.link(draft.name, path)
    # Even if another process made it: that one may not have got this far.
    sync_folder(path.parent)


def _read(path: Path, closed_bits: int) -> str:
    try:
        # O_NONBLOCK, or a FIFO in the key's place would hang the open.
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except OSError as error:
        if error.errno == errno.ELOOP:
            raise _wrong_kind(path, "regular file") from None
        raise
    try:
        mode = os.fstat(descriptor).st_mode
        if not stat.S_ISREG(mode):
            raise _wrong_kind(path, "regular file")
        if mode & closed_bits:
            raise _too_open(path, mode, "600")
        return os.read(descriptor, _MAX_FILE_BYTES).decode(errors="replace")
    finally:
        os.close(descriptor)


def _check_keyring_folders(home: Path) -> None:
    for path in (home / "keys", home / "keys" / "public"):
        mode = path.lstat().st_mode
        if not stat.S_ISDIR(mode):
            raise _wrong_kind(path, "folder")
        if mode & _SECRET:
            raise _too_open(path, mode, "700")


@contextmanager
def _explaining_os_errors(home: Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as error:
        raise _missing(Path(error.filename or home)) from None
    except OSError as error:
        raise MelraError(
            "key_storage_failed",
            f"The keys in {home} could not be read or written: {error.strerror or error}.",
            "Check that MELRA_HOME is a folder of this user's, on a disk with free space and hard links.",
        ) from error


def _missing(path: Path) -> MelraError:
    fix = _RESTORE
    if path.name == "payload.key":
        fix = f"If this store was made with {PAYLOAD_KEY_VARIABLE}, set it again. Otherwise: {_RESTORE}"
    return MelraError("key_missing", f"{path} is missing, and no new key was made in its place.", fix)


def _damaged(path: Path, expected: str) -> MelraError:
    return MelraError("key_damaged", f"{path} does not hold {expected}.", _RESTORE)


def _wrong_kind(path: Path, kind: str) -> MelraError:
    cause = f"{path} is a symbolic link, or is otherwise not a {kind}."
    return MelraError("key_not_regular", cause, f"Put the {kind} itself there.")


def _too_open(path: Path, mode: int, wanted: str) -> MelraError:
    cause = f"{path} is open to other users (mode {stat.S_IMODE(mode):03o})."
    return MelraError("key_too_open", cause, f"Run `chmod {wanted} {path}`.")
