"""Limits on what a page controls. The executor keeps to them, and the supervisor checks that it has."""

MAX_TABS = 20
# Frames past these are not searched, and their content has no references.
MAX_FRAMES = 50
# Dialogs, popups and downloads that one result tells of, each.
MAX_NOTED = 20
MAX_CANDIDATES = 10
MAX_URL_CHARS = 8192
# A title, a dialog's message, an error.
MAX_TEXT_CHARS = 1000
MAX_PAGE_CHARS = 10_000_000
# A page with more elements is given as plain text.
MAX_OUTLINED_ELEMENTS = 100_000
MAX_PIXELS = 8000
# Playwright's own limit, for files that are handed over in memory.
MAX_UPLOAD_BYTES = 49 << 20
MAX_RECORDING_BYTES = 256 << 20
# For a page to say what it shows.
LOOK_SECONDS = 60
# A frame that is slower than this is left out.
FRAME_SECONDS = 10
