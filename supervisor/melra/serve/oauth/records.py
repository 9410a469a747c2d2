"""The home's `oauth.json`: the clients, and hashes of their tokens. Servers and `melra clients` share it."""

import fcntl
import json
import os
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Final

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from melra.contract.documents import decode_text
from melra.contract.errors import MelraError
from melra.contract.wire import Sha256, Uuid

FORMAT: Final = 1
# Above what the limits on clients, addresses and grants add up to.
_MAX_BYTES: Final = 4_000_000
_LOCK_WAIT_S: Final = 5.0
_LOCK_POLL_S: Final = 0.01
_START_AGAIN: Final = "Restore it, or move it away; every client must then be approved again."


class _Stored(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid", alias_generator=to_camel, validate_by_name=True)


class Grant(_Stored):
    """One consent, and the newest pair of tokens that came of it."""

    resource: str
    # Of the part that all its refresh tokens share, by which a spent one is known.
    family_hash: Sha256
    access_hash: Sha256
    access_expires_at: AwareDatetime
    refresh_hash: Sha256
    refresh_expires_at: AwareDatetime


class Client(_Stored):
    id: Uuid
    name: str
    redirect_uris: Annotated[list[str], Field(min_length=1)]
    registered_at: AwareDatetime
    approved_at: AwareDatetime | None = None
    grants: list[Grant] = []


class Records(_Stored):
    version: int
    clients: list[Client]

    def find(self, client_id: str) -> Client | None:
        return next((client for client in self.clients if client.id == client_id), None)


class RecordFile:
    def __init__(self, home: Path) -> None:
        self.path = home / "oauth.json"
        self._last: tuple[bytes | None, Records] = (None, self._parse(None))

    def read(self) -> Records:
        """As the file is now, so that a revocation counts at once. The result is not to be changed."""
        content = self._content()
        seen, records = self._last
        if content != seen:
            records = self._parse(content)
            self._last = (content, records)
        return records

    @contextmanager
    def changing(self) -> Iterator[Records]:
        """Saves what the block did, unless it raised. It waits for the lock and the disk."""
        try:
            self.path.parent.mkdir(0o700, parents=True, exist_ok=True)
            with self._locked():
                records = self._parse(self._content())
                before = records.model_copy(deep=True)
                yield records
                if records != before:
                    self._save(records)
        except OSError as error:
            cause = f"{self.path} could not be written ({error.strerror})."
            raise MelraError("oauth_file_unwritable", cause, "Mend that, then try again.") from None

    @contextmanager
    def _locked(self) -> Iterator[None]:
        lock = os.open(self.path.with_suffix(".lock"), os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
        try:
            deadline = time.monotonic() + _LOCK_WAIT_S
            while not _took(lock):
                if time.monotonic() > deadline:
                    cause = f"Another process has held {self.path} for {_LOCK_WAIT_S:.0f} s."
                    raise MelraError("oauth_file_locked", cause, "Try again, or stop that process.")
                time.sleep(_LOCK_POLL_S)
            yield
        finally:
            os.close(lock)

    def _content(self) -> bytes | None:
        try:
            # A pipe in its place would otherwise wait for a writer.
            with open(self.path, "rb", opener=lambda path, how: os.open(path, how | os.O_NONBLOCK)) as file:
                mode = os.fstat(file.fileno()).st_mode
                if not stat.S_ISREG(mode):
                    raise self._damaged("is not a regular file")
                if mode & 0o022:
                    cause = f"Other users can write {self.path}, and so give themselves a token."
                    raise MelraError("oauth_file_too_open", cause, "Look through it, then `chmod 600` it.")
                return file.read(_MAX_BYTES + 1)
        except FileNotFoundError:
            return None
        except OSError as error:
            cause = f"{self.path} could not be read ({error.strerror})."
            raise MelraError("oauth_file_unreadable", cause, "Mend that, then try again.") from None

    def _parse(self, content: bytes | None) -> Records:
        if content is None:
            return Records(version=FORMAT, clients=[])
        if len(content) > _MAX_BYTES:
            raise self._damaged(f"is larger than {_MAX_BYTES:,} bytes")
        try:
            text = decode_text(content)
            match json.loads(text):
                case {"version": int(version)} if version > FORMAT:
                    cause = f"{self.path} has format {version}, and this MELRA reads format {FORMAT}."
                    raise MelraError("oauth_file_too_new", cause, "Upgrade MELRA.")
                case {"version": int(version)} if version == FORMAT:
                    return Records.model_validate_json(text)
        except (ValueError, RecursionError):
            pass
        raise self._damaged("is not a list of OAuth clients as this MELRA writes it")

    def _damaged(self, problem: str) -> MelraError:
        return MelraError("oauth_file_damaged", f"{self.path} {problem}, and was left alone.", _START_AGAIN)

    def _save(self, records: Records) -> None:
        # One name is enough under the lock, and what a crash left is not left for long.
        temporary = self.path.with_suffix(".new")
        temporary.unlink(missing_ok=True)
        with open(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(records.model_dump_json(by_alias=True, exclude_none=True, indent=2).encode() + b"\n")
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(self.path)
        # A revocation must outlast a power cut.
        folder = os.open(self.path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def _took(lock: int) -> bool:
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
