# shellcheck shell=bash
# The real MCP clients that the tests drive, and a Node.js for them: Gemini CLI needs a newer one than Debian 12 has.

CLIENTS=$CHECKOUT/.tools/clients
CLIENT_PINS=$CHECKOUT/tests/clients_real

clients_wanted() { { uname -m && declare -f provide_node && cat "$CLIENT_PINS/package-lock.json"; } | sha256sum; }

# The builds are optional packages, one for each processor, and npm says nothing when one fails to arrive.
link_clients() (
    cd "$1" && mkdir bin && cd bin || exit
    for program in ../node_modules/{.bin/{codex,gemini},@anthropic-ai/claude-code-linux-*/claude} \
        ../node_modules/opencode-linux-*/bin/opencode ../node/bin/node; do
        [[ -x $program ]] && ln -s "$program" . || exit
    done
    compgen -G '../node_modules/@openai/codex-linux-*' >/dev/null
)

# One whose fetch can use a proxy: conda-forge's, or else the one that Playwright runs on, which uv.lock pins.
provide_node() {
    if has_program micromamba &&
        micromamba create --quiet --yes --always-copy --prefix "$PWD/node" --override-channels -c conda-forge 'nodejs>=22.21,<23' >&2; then
        return
    fi
    rm -rf node
    install -D "$CHECKOUT"/.venv/lib/python3*/site-packages/playwright/driver/node node/bin/node
}

install_clients_into() (
    if [[ -s $CA_STORE ]]; then export NODE_EXTRA_CA_CERTS=${NODE_EXTRA_CA_CERTS:-$CA_STORE}; fi
    # No install scripts: nothing of a client's runs outside the tests' network namespace.
    cp "$CLIENT_PINS"/package{,-lock}.json "$1" && cd "$1" &&
        npm ci --include=optional --ignore-scripts --no-audit --no-fund --loglevel=error >&2 &&
        provide_node && link_clients "$1"
)

ensure_clients() {
    local wanted
    wanted=$(clients_wanted)
    if grep -qsxF "$wanted" "$CLIENTS/stamp"; then return; fi

    has_program npm || die "The tests need npm, to install the MCP clients that they drive."
    say "Installing Claude Code, Codex, Gemini CLI and OpenCode from npm into $CLIENTS (1.2 GB), with a Node.js 22 or newer"
    replace_stamped "$CLIENTS" "$wanted" install_clients_into \
        "The clients could not be installed. They need x86-64 or arm64 with glibc. Check that npm can reach its registry, then try again."
}
