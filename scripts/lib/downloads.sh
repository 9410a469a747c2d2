# shellcheck shell=bash
# What the end-to-end tests install and run. It is fetched here, by hash, so that no test needs the network.

DOWNLOADS=$CHECKOUT/.tools/downloads
PINS=$CHECKOUT/scripts/pins

locked_requirements() {
    uv export --project "$CHECKOUT" --python "$(find_python)" --frozen --offline --quiet \
        --no-dev --no-emit-project --no-header --no-annotate
}

# Wheels are built for one Python, so its version is among the things that call for new ones.
downloads_wanted() {
    { "$(find_python)" --version && uname -m && locked_requirements && cat "$PINS"/*.txt; } | sha256sum
}

download_into() {
    local pip=("$1/pip/bin/python" -m pip download --quiet --disable-pip-version-check --no-deps --require-hashes)
    "$(find_python)" -m venv "$1/pip" &&
        "${pip[@]}" --dest "$1/wheels" --only-binary :all: -r <(locked_requirements) &&
        "${pip[@]}" --dest "$1/wheels" --only-binary :all: -r "$PINS/build.txt" &&
        "${pip[@]}" --dest "$1/sdist" --no-binary cachetools -r "$PINS/sdist.txt" &&
        rm -rf "$1/pip"
}

ensure_downloads() {
    local wanted
    wanted=$(downloads_wanted)
    if grep -qsxF "$wanted" "$DOWNLOADS/stamp"; then return; fi

    say "Downloading the wheels and the sdist that the tests install into $DOWNLOADS"
    replace_stamped "$DOWNLOADS" "$wanted" download_into \
        "The downloads failed. Check that pip can reach PyPI, then try again."
}
