"""Serves MiniWoB++ on loopback, and hears each page's own reward. MELRA has no part in the judging."""

import json
import mimetypes
import queue
import uuid
from pathlib import Path

PAGES = Path(__file__).parents[2] / ".tools/miniwob/html"
# Added to the end of a task's page. It leaves the task and its rules as they are.
_ADDITION = """<script>{
  core.EPISODE_MAX_TIME = 3600000;
  core.countdownTimer = () => {};
  const start = core.startEpisodeReal, end = core.endEpisode;
  core.startEpisodeReal = () => { Math.seedrandom(%(seed)s); start() };
  core.endEpisode = (...verdict) => {
    const counts = core.EP_TIMER !== null;
    end(...verdict);
    if (counts) fetch(%(report)s, {method: 'POST', body: JSON.stringify(WOB_RAW_REWARD_GLOBAL)});
  };
}</script>"""


class Episode:
    """One task with one seed, at `url`, which does not show the seed."""

    def __init__(self, web, task, seed):
        name = uuid.uuid4().hex
        path, report = f"/miniwob/{name}.html", f"/reward/{name}"
        addition = _ADDITION % {"seed": json.dumps(str(seed)), "report": json.dumps(report)}
        web.routes[path] = (PAGES / f"miniwob/{task}.html").read_bytes() + addition.encode()
        web.routes[report] = self._hear
        self.url = web.origin + path
        self._rewards = queue.SimpleQueue()

    def _hear(self, request):
        self._rewards.put(json.loads(request.body))
        return ""

    def reward(self, seconds=60):
        """The first that the page gave, from -1 to 1 and with nothing off for time. None if it gave none."""
        try:
            return self._rewards.get(timeout=seconds)
        except queue.Empty:
            return None


def add_assets(web):
    """The scripts, styles and images that the tasks share."""
    assert PAGES.is_dir(), "MiniWoB++ is missing. Run scripts/setup --tests."
    for folder in ("core", "common"):
        for file in filter(Path.is_file, (PAGES / folder).rglob("*")):
            kind = mimetypes.guess_type(file)[0] or "application/octet-stream"
            headers = {"Content-Type": kind, "Cache-Control": "max-age=3600"}
            web.routes[f"/{file.relative_to(PAGES)}"] = (200, headers, file.read_bytes())
