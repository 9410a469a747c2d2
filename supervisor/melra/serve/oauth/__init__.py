"""OAuth 2.1 for `serve --http`: public clients that register themselves, PKCE, and an operator's consent."""

from melra.serve.oauth.endpoints import OAuth

__all__ = ["OAuth"]
