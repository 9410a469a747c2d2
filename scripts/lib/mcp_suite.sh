# shellcheck shell=bash
# The Model Context Protocol's own conformance suite. It runs on the Node.js that clients.sh provides.

MCP_SUITE=$CHECKOUT/.tools/mcp-suite
MCP_SUITE_PINS=$CHECKOUT/tests/mcp_suite

install_mcp_suite_into() (
    if [[ -s $CA_STORE ]]; then export NODE_EXTRA_CA_CERTS=${NODE_EXTRA_CA_CERTS:-$CA_STORE}; fi
    cp "$MCP_SUITE_PINS"/package{,-lock}.json "$1" && cd "$1" &&
        npm ci --ignore-scripts --no-audit --no-fund --loglevel=error >&2
)

ensure_mcp_suite() {
    local wanted
    wanted=$(sha256sum <"$MCP_SUITE_PINS/package-lock.json")
    if grep -qsxF "$wanted" "$MCP_SUITE/stamp"; then return; fi

    has_program npm || die "The tests need npm, to install the MCP conformance suite."
    say "Installing @modelcontextprotocol/conformance from npm into $MCP_SUITE"
    replace_stamped "$MCP_SUITE" "$wanted" install_mcp_suite_into \
        "The MCP conformance suite could not be installed. Check that npm can reach its registry, then try again."
}
