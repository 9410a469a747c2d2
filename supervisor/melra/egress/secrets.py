"""Read a credential's secret, afresh for each effect, and put it in the form that its proxy needs."""

import base64
import errno
import os
import stat
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from melra.contract.canonical import JsonObject
from melra.contract.errors import MelraError
from melra.policy.hosts import hosts_of
from melra.policy.model import Credential, Policy
from melra.store.membership import SECRET_VARIABLES
from melra_executors import text
from melra_executors.failure import printable

_MAX_BYTES = 16_384
# Either half of `user:password` may be the key. Masking a name or a short word would spoil downloads.
_MIN_KEY = 16
_MIN_PASSWORD = 8
_MAX_PASSWORD = 256
OWN_VARIABLES = ("MELRA_PAYLOAD_KEY", "MELRA_HTTP_TOKEN", *SECRET_VARIABLES)


def for_the_proxy(
    name: str,
    credential: Credential,
    hosts: Sequence[str],
    environment: Mapping[str, str],
    shown: Sequence[Path],
) -> JsonObject:
    """`shown` are the folders that commands can read."""
    require_header(name, credential)
    secret, scheme = _at_source(name, credential, environment, shown).strip(), credential.inject.scheme
    if not (secret.isascii() and secret.isprintable()) or len(secret) > _MAX_BYTES:
        raise _refusal(
            "invalid", name, "is not one line of ASCII", "Its source should hold the secret alone."
        )
    secrets = [secret]
    if (scheme or "").lower() == "basic" and ":" in secret:
        user, _, password = secret.partition(":")
        secret = base64.b64encode(secret.encode()).decode()
        secrets += [secret, *[user] * (len(user) >= _MIN_KEY), *[password] * (len(password) >= _MIN_PASSWORD)]
    return {
        "name": name,
        "hosts": hosts_of(credential.hosts, hosts),
        "capability": credential.capability,
        "header": credential.inject.header,
        "value": f"{scheme} {secret}" if scheme else secret,
        "secrets": secrets,
    }


def for_a_field(
    name: str, credential: Credential, environment: Mapping[str, str], shown: Sequence[Path]
) -> str:
    """Unlike a token, a password may start or end with a space, and be in any alphabet."""
    secret = _at_source(name, credential, environment, shown).strip("\r\n")
    if not secret.isprintable() or not _MIN_PASSWORD <= len(secret) <= _MAX_PASSWORD:
        raise _refusal(
            "invalid",
            name,
            f"is not one line of {_MIN_PASSWORD} to {_MAX_PASSWORD} characters",
            "Its source should hold the password alone. Hiding a shorter one in a page would give it away.",
        )
    return secret


def require_header(name: str, credential: Credential) -> None:
    if not credential.inject.header:
        raise _refusal("not_for_requests", name, "is a password for a page's field", "Type it in a browser.")


def _at_source(
    name: str, credential: Credential, environment: Mapping[str, str], shown: Sequence[Path]
) -> str:
    source = credential.source
    secret = environment.get(source.env, "") if source.env else _from_file(name, source.file or "", shown)
    if not secret.strip():
        code = "source_missing" if source.env else "file_empty"
        raise _refusal(code, name, "has no secret at its source", "The operator can put it there.")
    return secret


def held_secrets(policy: Policy, environment: Mapping[str, str]) -> list[str]:
    """Those of the policy's credentials that could be sent now, and the supervisor's own variables."""
    found = [environment.get(name, "").strip() for name in OWN_VARIABLES]
    for name, credential in policy.credentials.items():
        with suppress(MelraError):
            if credential.inject.field:
                found.append(for_a_field(name, credential, environment, ()))
            else:
                found += for_the_proxy(name, credential, (), environment, ())["secrets"]
    # A variable can hold bytes that are not UTF-8, and so are in no text.
    return [secret for secret in found if secret and printable(secret) == secret]


def unknown_credential(name: str, policy: Policy) -> MelraError:
    known = ", ".join(policy.credentials) or "none"
    return _refusal("not_found", name, "is not in the policy", f"Those that are: {known}.")


def refuse_exposed(name: str, spelt: str, shown: Sequence[Path]) -> None:
    if any(Path(os.path.realpath(os.path.expanduser(spelt))).is_relative_to(folder) for folder in shown):
        raise _refusal("file_exposed", name, "lies where commands can read it", "Move it out of there.")


def _from_file(name: str, spelt: str, shown: Sequence[Path]) -> str:
    path = os.path.expanduser(spelt)
    refuse_exposed(name, spelt, shown)
    try:
        fd = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except OSError as error:
        if error.errno == errno.ELOOP:
            raise _refusal("file_must_not_be_symlink", name, "is a link", "Name the file itself.") from None
        raise _refusal(
            "source_missing", name, f"cannot be read ({error.strerror})", "Check its path."
        ) from None
    try:
        mode = os.fstat(fd).st_mode
        if not stat.S_ISREG(mode):
            raise _refusal("file_not_regular_file", name, "is not a regular file", "Name one.")
        if mode & 0o177:
            raise _refusal(
                "file_permissions_too_open", name, "has a mode wider than 0600", "Run `chmod 600` on it."
            )
        return text.decode(os.read(fd, 4 * _MAX_BYTES + 8))[0].removeprefix("\ufeff")
    finally:
        os.close(fd)


def _refusal(code: str, name: str, what: str, fix: str) -> MelraError:
    return MelraError(
        f"credential_{code}:{name}", f"The credential {name!r} {what}, so nothing was sent.", fix
    )
