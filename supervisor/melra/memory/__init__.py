"""What agents remember: scopes, redaction, retention and lexical search."""
