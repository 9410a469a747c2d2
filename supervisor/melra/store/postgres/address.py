"""Where the database is. Its password goes to libpq, and nowhere else."""

import re
from urllib.parse import quote, unquote

from melra.contract.errors import MelraError
from melra.store.membership import URL_VARIABLE

# A password with a bare `@` or `/` would be taken for a host or a port, and be named in an error.
_URL = re.compile(
    r"(?P<scheme>postgres(?:ql)?://)(?:(?P<user>[^:@/?]*)(?::(?P<password>[^@/]*))?@)?"
    r"(?P<place>[^@?]*)(?:\?(?P<query>[^@]*))?"
)
_SECRET_KEYS = ("password", "sslpassword", "oauth_client_secret", "scram_client_key", "scram_server_key")


class Address:
    def __init__(self, url: str) -> None:
        if not (url.isprintable() and (parts := _URL.fullmatch(url))):
            raise invalid_url()
        pairs = [each.partition("=") for each in (parts["query"] or "").split("&") if each]
        kept = "&".join("".join(pair) for pair in pairs if unquote(pair[0]) not in _SECRET_KEYS)
        spelt = [parts["password"], *(value for key, _, value in pairs if unquote(key) in _SECRET_KEYS)]
        self.url = url
        self.secrets = [form for each in spelt if each for form in (each, unquote(each), quote(each))]
        user = f"{parts['user']}@" if parts["user"] else ""
        # For messages.
        self.name = f"{parts['scheme']}{user}{parts['place']}"
        self.without_password = f"{self.name}?{kept}" if kept else self.name

    def scrubbed(self, message: str) -> str:
        """The first line of what libpq or the server said."""
        for secret in self.secrets:
            message = message.replace(secret, "***")
        return " ".join(message.strip().partition("\n")[0].split())[:300].rstrip(".")


def invalid_url() -> MelraError:
    # It does not quote the URL, as libpq would.
    return MelraError(
        "store_url_invalid",
        f"{URL_VARIABLE} is not a PostgreSQL URL.",
        "Write postgresql://USER:PASSWORD@HOST:PORT/DATABASE, with any @, / or % in a part percent-encoded.",
    )
