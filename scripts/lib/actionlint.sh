# shellcheck shell=bash
# actionlint, which the tests hold the example workflows to.

ACTIONLINT=$CHECKOUT/.tools/actionlint
PINNED_ACTIONLINT=1.7.12

install_actionlint_into() {
    if has_program micromamba && micromamba create --quiet --yes --always-copy --prefix "$1/conda" \
        --override-channels -c conda-forge "actionlint=$PINNED_ACTIONLINT" >&2; then
        mv "$1/conda/bin/actionlint" "$1" && rm -rf "$1/conda"
        return
    fi
    rm -rf "$1/conda"
    CGO_ENABLED=0 GOBIN=$1 go install "github.com/rhysd/actionlint/cmd/actionlint@v$PINNED_ACTIONLINT" >&2
}

ensure_actionlint() {
    local wanted
    wanted="$PINNED_ACTIONLINT $(uname -m)"
    if grep -qsxF "$wanted" "$ACTIONLINT/stamp"; then return; fi

    say "Installing actionlint $PINNED_ACTIONLINT into $ACTIONLINT"
    replace_stamped "$ACTIONLINT" "$wanted" install_actionlint_into \
        "actionlint could not be installed. It takes micromamba, or a Go that is new enough to build it."
}
