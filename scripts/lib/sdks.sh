# shellcheck shell=bash
# What builds the TypeScript SDK, and the frameworks of the examples. Each has an environment of its own.

SDKS=$CHECKOUT/.tools/sdks

install_npm_lock_into() (
    if [[ -s $CA_STORE ]]; then export NODE_EXTRA_CA_CERTS=${NODE_EXTRA_CA_CERTS:-$CA_STORE}; fi
    cp "$CHECKOUT/$locked"/package{,-lock}.json "$1" && cd "$1" &&
        npm ci --include=dev --include=optional --ignore-scripts --no-audit --no-fund --loglevel=error >&2
)

install_requirements_into() {
    uv venv --quiet --no-project --relocatable --python "$(find_python)" "$1/venv" &&
        uv pip sync --quiet --python "$1/venv" --require-hashes --only-binary :all: --link-mode copy \
            --compile-bytecode "$CHECKOUT/$locked/requirements.txt"
}

# FOLDER LOCK INSTALLER: the installer finds the folder in $locked.
ensure_locked() {
    local locked=$1 into=$SDKS/${1##*/} wanted
    wanted=$({ "$(find_python)" --version && uname -m && cat "$CHECKOUT/$1/$2"; } | sha256sum)
    if grep -qsxF "$wanted" "$into/stamp"; then return; fi

    say "Installing the packages in $1/$2 into $into"
    mkdir -p "$SDKS"
    replace_stamped "$into" "$wanted" "$3" \
        "They could not be installed. Check that npm and uv can reach their registries, then try again."
}

ensure_sdks() {
    ensure_locked sdk-ts package-lock.json install_npm_lock_into
    ensure_locked examples/typescript package-lock.json install_npm_lock_into
    ensure_locked examples/langchain requirements.txt install_requirements_into
    ensure_locked examples/openai-agents requirements.txt install_requirements_into
}
