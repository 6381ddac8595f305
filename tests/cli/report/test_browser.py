"""Reports in Chromium, inside frames of a page that inspects them and prints what it finds."""

import json
import os
import re
import shutil
import subprocess
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

import pytest

from tests.cli.report.helpers import copy_of, edit, page_of

NAMES = "chromium", "chromium-browser", "google-chrome"
BROWSER = next(filter(None, map(shutil.which, NAMES)), None)
HOSTILE = """</title></script>"'><img src=/leak><script>document.title=1</script>&amp;"""
FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    *(["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []),
]
INSPECTOR = """<!doctype html><link rel="icon" href="data:,"><pre></pre>
<script>
const found = {};
function inspect(frame) {
  const page = frame.contentDocument, all = selector => [...page.querySelectorAll(selector)];
  const plot = all(".plot")[0], box = plot.getBoundingClientRect();
  const tip = plot.querySelector(".tip"), tipAtFirst = tip.checkVisibility();
  plot.dispatchEvent(new PointerEvent("pointermove", {clientX: box.right, clientY: box.bottom}));
  found[frame.name] = {
    title: page.title,
    text: page.body.innerText,
    elements: all("img, script, link, iframe, a").map(element => element.localName),
    lines: all(".plot").map(plot => {
      const line = plot.querySelector("polyline");
      return [line.points.length, getComputedStyle(line).stroke, plot.offsetWidth];
    }),
    marks: all("circle").map(mark => mark.getBoundingClientRect().width),
    tip: [tipAtFirst, tip.checkVisibility(), tip.textContent],
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
  };
  // Markup that did get in would be stopped by the page's policy. Its error ends the request.
  const image = page.body.appendChild(page.createElement("img"));
  image.addEventListener("error", () => {
    document.querySelector("pre").textContent = encodeURIComponent(JSON.stringify(found));
  });
  image.src = "/blocked";
}
</script>
<iframe name="run" src="run/report.html" width="340" onload="inspect(this)"></iframe>
<iframe name="policy" src="policy/report.html" width="1200" onload="inspect(this)"></iframe>
"""


def inspect_in_browser(folder):
    """What the inspector found, and the paths that the browser asked for."""
    requests = []

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            requests.append(self.path)

    (folder / "index.html").write_text(INSPECTOR)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/"
        # Virtual time passes at once when nothing is loading.
        options = f"--user-data-dir={folder / 'profile'}", "--virtual-time-budget=5000"
        try:
            command = [BROWSER, *FLAGS, *options, "--dump-dom", url]
            done = subprocess.run(command, capture_output=True, text=True, timeout=90)
        finally:
            server.shutdown()
    printed = re.search("<pre>(.+)</pre>", done.stdout)
    assert printed, done.stderr
    return json.loads(unquote(printed[1])), requests


@pytest.mark.skipif(BROWSER is None, reason=f"none of {', '.join(NAMES)} is on PATH")
def test_a_browser_draws_the_charts_shows_names_as_text_and_fetches_nothing(folder):
    def rename(description):
        description["tables"].update(target=HOSTILE, data=[HOSTILE])
        description["model"]["parameters"][HOSTILE] = "long" * 99
        description["sites"][0]["name"] = description["driftsync"] = HOSTILE
        description["notices"] = [HOSTILE]

    run, policy = copy_of("version_1/run", "run"), copy_of("policy_1/impala", "policy")
    lost = [{"site": 1, "cause": HOSTILE, "rows_lost": False}]
    edit(run / "run.json", rename)
    edit(run / "result.json", lambda r: r["report"].update(lost_sites=lost))
    edit(run / "result.json", lambda r: r["summary"].update(metric=HOSTILE, rows=123_456_789))
    edit(policy / "run.json", lambda r: r.update(env=HOSTILE))
    edit(policy / "result.json", lambda r: r.update(lost_sites=lost))
    page_of(run)
    page_of(policy)

    found, requests = inspect_in_browser(folder)

    assert sorted(requests) == ["/", "/policy/report.html", "/run/report.html"]
    for name, n_texts in ("run", 9), ("policy", 3):
        page = found[name]
        assert HOSTILE in page["title"] and page["text"].count(HOSTILE) == n_texts
        assert page["elements"] == ["script"]
        assert len(page["lines"]) >= 4 and min(page["marks"]) > 0
        assert all(n and stroke != "none" and width > 150 for n, stroke, width in page["lines"])
        assert page["overflow"] == 0
    assert found["run"]["tip"] == [False, True, "loss 0.2632\nat 2.21 ms, round 2"]
