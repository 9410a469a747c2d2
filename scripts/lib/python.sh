# shellcheck shell=bash
# The interpreter, uv, and .venv.

PINNED_UV=0.13.15

# The system's comes first: tests run MELRA as another user, who cannot read a Python in this one's home.
find_python() {
    local candidate
    for candidate in /usr/bin/python3 python3 python3.{14,13,12,11}; do
        if "$candidate" -ISc 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
            command -v "$candidate"
            return
        fi
    done
    return 1
}

# It must read the lock, and be able to tell that .venv is up to date.
has_usable_uv() {
    [[ $(uv sync --help) == *--check* ]] &&
        uv export --project "$CHECKOUT" --frozen --offline --python "$(find_python)"
} &>/dev/null

install_pinned_uv() {
    say "Installing uv $PINNED_UV from PyPI into $CHECKOUT/.tools"
    mkdir -p "$CHECKOUT/.tools/bin"
    local staging
    staging=$(mktemp -d "$CHECKOUT/.tools/staging.XXXXXX")
    if ! "$(find_python)" -m venv "$staging" ||
        ! "$staging/bin/python" -m pip install --quiet --disable-pip-version-check --only-binary :all: "uv==$PINNED_UV"; then
        rm -rf "$staging"
        die "uv could not be installed. Check that pip can reach PyPI, or put uv $PINNED_UV on PATH."
    fi
    mv -f "$staging/bin/uv" "$CHECKOUT/.tools/bin/uv"
    rm -rf "$staging"
    hash -r
}

ensure_uv() {
    # If the pinned version cannot read the lock, the lock is at fault, and the sync will say how.
    has_usable_uv || [[ $(uv --version 2>/dev/null) == "uv $PINNED_UV"* ]] || install_pinned_uv
}

# Arguments go to `uv sync`.
ensure_venv() (
    unset VIRTUAL_ENV
    export UV_PROJECT_ENVIRONMENT="$CHECKOUT/.venv"
    # Enforced mode refuses code that a workspace's own .venv shares by hard links.
    export UV_LINK_MODE=copy
    # --inexact keeps the test tools when only the product is asked for.
    sync=(uv sync --project "$CHECKOUT" --python "$(find_python)" --locked --inexact "$@")
    if ! "${sync[@]}" --check --offline &>/dev/null; then
        say "Installing the Python packages in uv.lock into $CHECKOUT/.venv"
        "${sync[@]}" --compile-bytecode
    fi
    # uv skips editable sources, and an executor cannot cache its own bytecode from inside a sandbox.
    "$CHECKOUT/.venv/bin/python" -m compileall -qq "$CHECKOUT"/{supervisor,executors,sandbox-profiles} || true
)
