# shellcheck shell=bash
# actionlint, which the tests hold the example workflows to.

ACTIONLINT=$CHECKOUT/.tools/actionlint
PINNED_ACTIONLINT=1.7.12
# Without micromamba it is built, and later ones need a newer Go than Debian 12 has.
BUILT_ACTIONLINT=1.7.7

install_actionlint_into() {
    if has_program micromamba && micromamba create --quiet --yes --always-copy --prefix "$1/conda" \
        --override-channels -c conda-forge "actionlint=$PINNED_ACTIONLINT" >&2; then
        mv "$1/conda/bin/actionlint" "$1" && rm -rf "$1/conda"
        return
    fi
    rm -rf "$1/conda"
    CGO_ENABLED=0 GOBIN=$1 go install "github.com/rhysd/actionlint/cmd/actionlint@v$BUILT_ACTIONLINT" >&2
}

ensure_actionlint() {
    local wanted
    wanted="$PINNED_ACTIONLINT $(uname -m)"
    if grep -qsxF "$wanted" "$ACTIONLINT/stamp"; then return; fi

    say "Installing actionlint into $ACTIONLINT"
    replace_stamped "$ACTIONLINT" "$wanted" install_actionlint_into \
        "actionlint could not be installed. Check that Go can reach its module proxy, then try again."
}
