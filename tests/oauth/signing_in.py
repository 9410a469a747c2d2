"""An OAuth client and a browser, one request at a time."""

import base64
import hashlib
import secrets
from html.parser import HTMLParser
from urllib.parse import parse_qsl, urlsplit

# Nothing listens there: the tests read the redirect, and never follow it.
CALLBACK = "http://127.0.0.1:9/callback"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    @property
    def hidden_fields(self):
        return {each["name"]: each["value"] for _, each in self.tags if each.get("type") == "hidden"}


def answer_in(response):
    assert response.status_code == 303, response.text
    return dict(parse_qsl(urlsplit(response.headers["location"]).query))


def refusal(response):
    return response.status_code, response.json()["error"]


def register(server, **metadata):
    body = {"client_name": "Editor", "redirect_uris": [CALLBACK], **metadata}
    return server.request("POST", "/oauth/register", token=None, json=body)


class App:
    """A registered client. `server` is a Listener, or anything else with its `request`, `url` and `token`."""

    def __init__(self, server, **metadata):
        self.server = server
        registered = register(server, **metadata)
        assert registered.status_code == 201, registered.text
        self.id = registered.json()["client_id"]
        self.redirect_uri = registered.json()["redirect_uris"][0]
        self.verifier = secrets.token_urlsafe(32)

    def asking(self, **changes):
        digest = hashlib.sha256(self.verifier.encode()).digest()
        return {
            "response_type": "code",
            "client_id": self.id,
            "redirect_uri": self.redirect_uri,
            "code_challenge": base64.urlsafe_b64encode(digest).decode().rstrip("="),
            "code_challenge_method": "S256",
            "state": "some state",
            "resource": f"{self.server.url}/mcp",
            **changes,
        }

    def page(self, **changes):
        return self.server.request("GET", "/oauth/authorize", token=None, params=self.asking(**changes))

    def consent(self, headers=(), **changes):
        form = self.asking(**{"token": self.server.token, "decision": "allow", **changes})
        return self.server.request("POST", "/oauth/authorize", token=None, data=form, headers=headers)

    def code(self):
        return answer_in(self.consent())["code"]

    def redeem(self, code, **changes):
        form = {"grant_type": "authorization_code", "code": code, "code_verifier": self.verifier}
        return self._exchange({**form, "redirect_uri": self.redirect_uri, **changes})

    def refresh(self, tokens, **changes):
        form = {"grant_type": "refresh_token", "refresh_token": tokens["refresh_token"]}
        return self._exchange(form | changes)

    def sign_in(self):
        issued = self.redeem(self.code())
        assert issued.status_code == 200, issued.text
        return issued.json()

    def _exchange(self, form):
        return self.server.request("POST", "/oauth/token", token=None, data={"client_id": self.id, **form})
