"""The HTML page. Every text passes through `escape` here, in `charts` or in `panels`."""

from __future__ import annotations

import base64
import hashlib

from .assets import SCRIPT, STYLE
from .charts import draw, escape
from .contents import Contents, formatted
from .panels import draw_panels


def render(contents: Contents) -> str:
    warnings = "".join(f'<p class="warning">{escape(text)}</p>' for text in contents.warnings)
    figures = "".join(
        f'<div class="card"><dt>{escape(name)}</dt>'
        f"<dd><b>{escape(value)}</b><small>{escape(detail)}</small></dd></div>"
        for name, value, detail in contents.figures
    )
    notices = _section("Notes on the data", _list(contents.notices)) if contents.notices else ""
    settings = "".join(_settings(*group) for group in contents.settings.items())
    charts = "\n".join(map(draw, contents.charts))
    panels = f"<h2>The model</h2>{draw_panels(contents.panels)}" if contents.panels else ""
    policy = (
        f"default-src 'none'; style-src {_hash(STYLE)}; script-src {_hash(SCRIPT)}; "
        "base-uri 'none'; form-action 'none'"
    )
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{escape(contents.title)} · driftsync</title>
<style>{STYLE}</style>
</head>
<body>
<header><h1>{escape(contents.title)}</h1><p>{escape(contents.subtitle)}</p></header>
<main>
{warnings}
<dl class="figures">{figures}</dl>
{panels}
<h2>Over the run</h2>
<div class="charts">{charts}</div>
{_section("Share of the work", _sites(contents) + _times_note(contents))}
{_section("Faults", _faults(contents.faults))}
{notices}
<h2>Settings</h2>
<div class="settings">{settings}</div>
</main>
<footer>Trained with driftsync {escape(contents.version)}.</footer>
<script>{SCRIPT}</script>
</body>
</html>
"""


def _hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


def _section(title: str, body: str) -> str:
    return f'<h2>{title}</h2><div class="card">{body}</div>'


def _list(items: list[str]) -> str:
    return "<ul>" + "".join(f"<li>{escape(item)}</li>" for item in items) + "</ul>"


def _faults(faults: list[str] | None) -> str:
    if faults is None:
        return "Not known until the run ends."
    return _list(faults) if faults else "None: no site was lost."


def _sites(contents: Contents) -> str:
    if contents.sites is None:
        return "Not known until the run ends."
    work = [done for _, done in contents.sites]
    total, most = sum(work), max(work, default=0)
    if not total:
        return "No site did any work."
    headings = [contents.work_name, "Share"]
    figures = [[f"{done:,}", f"{done / total:.1%}"] for done in work]
    if contents.site_times:
        headings += ["Computing", "Waiting"]
        for row, times in zip(figures, contents.site_times, strict=True):
            whole = sum(times)
            row += [f"{formatted(t, 'seconds')} ({t / whole:.0%})" if whole else "–" for t in times]
    rows = "".join(
        f'<tr><th scope="row">{escape(name)}</th>{_numbers("td", row[:2])}'
        f'<td class="bar"><svg aria-hidden="true">'
        f'<rect width="{done / most:.2%}" height="12" rx="2"/></svg></td>'
        f"{_numbers('td', row[2:])}</tr>"
        for (name, done), row in zip(contents.sites, figures, strict=True)
    )
    head = f"<th>Site</th>{_numbers('th', headings[:2])}<td></td>{_numbers('th', headings[2:])}"
    return f'<table class="sites"><thead><tr>{head}</tr></thead><tbody>{rows}</tbody></table>'


def _times_note(contents: Contents) -> str:
    note = f"<p><small>{escape(contents.site_times_note)}</small></p>"
    return note if contents.site_times else ""


def _numbers(tag: str, texts: list[str]) -> str:
    return "".join(f'<{tag} class="number">{escape(text)}</{tag}>' for text in texts)


def _settings(title: str, settings: dict[str, str]) -> str:
    rows = "".join(
        f'<tr><th scope="row">{escape(name).replace("_", "_<wbr>")}</th>'
        f"<td>{escape(value)}</td></tr>"
        for name, value in settings.items()
    )
    return f'<div class="card"><h3>{escape(title)}</h3><table>{rows}</table></div>'
