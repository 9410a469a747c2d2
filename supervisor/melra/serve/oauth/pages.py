"""The consent page. All that a client chose is escaped, and the page has no script."""

import base64
import hashlib
from html import escape
from typing import Final

from starlette.responses import HTMLResponse

from melra.serve.oauth import redirects
from melra.serve.oauth.parsing import Authorization
from melra.serve.oauth.refusal import Refusal

_STYLE: Final = (
    ":root{color-scheme:light dark}"
    "body{font:16px/1.5 system-ui;max-width:36rem;margin:3rem auto;padding:0 1rem}"
    "dt,label{font-weight:600}dd{margin:0 0 .8rem;overflow-wrap:anywhere}"
    "input,button{font:inherit;padding:.4rem .8rem}input{box-sizing:border-box;width:100%}"
    "[role=alert]{border-left:4px solid #d33;padding-left:.8rem}"
)
_STYLE_HASH: Final = base64.b64encode(hashlib.sha256(_STYLE.encode()).digest()).decode()
_HEADERS: Final = {
    # No `form-action`: Chromium holds every redirect after a form to it, the client's own onward ones too.
    "Content-Security-Policy": (
        f"default-src 'none'; style-src 'sha256-{_STYLE_HASH}'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Frame-Options": "DENY",
    "X-Content-Type-Options": "nosniff",
    # Under `no-referrer` a browser would send the form with `Origin: null`.
    "Referrer-Policy": "same-origin",
}


def consent(asked: Authorization, *, wrong_token: bool = False) -> HTMLResponse:
    carried = {
        "response_type": "code",
        "client_id": asked.client.id,
        "redirect_uri": asked.redirect_uri,
        "code_challenge": asked.challenge,
        "code_challenge_method": "S256",
        "state": asked.state,
    }
    hidden = "".join(f'<input type="hidden" name="{n}" value="{escape(v)}">' for n, v in carried.items())
    alerts = {
        "That is not the operator token.": wrong_token,
        "Access goes to a website, not to a program on this computer.": not redirects.is_local(
            asked.redirect_uri
        ),
    }
    content = f"""<h1>Let this client use MELRA?</h1>
<p>Allow it only if you have just asked it to connect. It can then run tasks, as far as policy lets it,
and read its own. <code>melra clients --revoke</code> takes that back.</p>
<dl>
<dt>It calls itself</dt><dd><bdi>{escape(asked.client.name)}</bdi></dd>
<dt>Its id</dt><dd><code>{escape(asked.client.id)}</code></dd>
<dt>Access is sent to</dt><dd><code>{escape(asked.redirect_uri)}</code></dd>
</dl>
{"".join(f'<p role="alert">{text}</p>' for text, applies in alerts.items() if applies)}
<form method="post" action="/oauth/authorize">{hidden}
<p><label for="token">Operator token</label>, which <code>melra serve --http</code> printed when it started
<input id="token" name="token" type="password" autocomplete="off" required autofocus></p>
<p><button name="decision" value="allow">Allow</button>
<button name="decision" value="deny" formnovalidate>Deny</button></p>
</form>"""
    return _page(content, 403 if wrong_token else 200)


def refused(refusal: Refusal) -> HTMLResponse:
    """Never a redirect: anyone can register an address, and MELRA would send people there unasked."""
    reason = f"<code>{escape(refusal.error)}</code>: {escape(refusal.description)}"
    status = 400 if refusal.status == 401 else refusal.status
    return _page(f'<h1>Nothing was allowed</h1>\n<p role="alert">{reason}</p>', status)


def _page(content: str, status: int) -> HTMLResponse:
    head = (
        '<meta charset="utf-8"><meta name="viewport" content="width=device-width">'
        f"<title>MELRA</title><style>{_STYLE}</style>"
    )
    return HTMLResponse(f'<!doctype html>\n<html lang="en">{head}\n{content}\n</html>\n', status, _HEADERS)
