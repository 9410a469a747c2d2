# shellcheck shell=bash
# The pages of MiniWoB++, on which the tests try the browser.

MINIWOB=$CHECKOUT/.tools/miniwob
MINIWOB_PIN=$CHECKOUT/tests/miniwob/pin.txt

unpack_miniwob_into() {
    local work=$1/work
    "$(find_python)" -m venv "$work" &&
        "$work/bin/python" -m pip download --quiet --disable-pip-version-check --no-deps --require-hashes \
            --only-binary :all: --dest "$work" -r "$MINIWOB_PIN" &&
        "$work/bin/python" -m zipfile --extract "$work"/miniwob-*.whl "$work/wheel" &&
        mv "$work/wheel/miniwob/html" "$work"/wheel/miniwob-*.dist-info/licenses/LICENSE "$1" &&
        rm -rf "$work"
}

ensure_miniwob() {
    local wanted
    wanted=$(sha256sum <"$MINIWOB_PIN")
    if grep -qsxF "$wanted" "$MINIWOB/stamp"; then return; fi

    say "Downloading the pages of MiniWoB++ into $MINIWOB"
    replace_stamped "$MINIWOB" "$wanted" unpack_miniwob_into \
        "MiniWoB++ could not be downloaded. Check that pip can reach PyPI, then try again."
}
