"""The page's style sheet, and the script that shows values on hover."""

STYLE = """
:root { color-scheme: light dark; --page: #f6f7f9; --card: #fff; --ink: #1b2230; --soft: #586274;
  --rule: #e1e5eb; --first: #2563c9; --second: #c4560c; --faint: #8fb3ec; --warn: #fff3d6;
  --third: #15845a; --fourth: #9146c2; --fifth: #c72e6b; --sixth: #7d7412; }
@media screen and (prefers-color-scheme: dark) {
  :root { --page: #11151c; --card: #1a202a; --ink: #e6eaf0; --soft: #9ca7b8; --rule: #2d3645;
    --first: #74a9ff; --second: #ffa45c; --faint: #41659e; --warn: #3d3114;
    --third: #52cf9b; --fourth: #c997f0; --fifth: #ff85b3; --sixth: #d4c94f; }
}
* { box-sizing: border-box; }
body { max-width: 1120px; margin: 0 auto; padding: 32px 16px; background: var(--page);
  color: var(--ink); font: 15px/1.45 system-ui, sans-serif; overflow-wrap: anywhere; }
h1 { margin: 0; font-size: 28px; line-height: 1.2; }
h2 { margin: 28px 0 10px; font-size: 18px; break-after: avoid; }
h3 { margin: 0 0 4px; font-size: 15px; }
p, ul, dl, dd, figure { margin: 0; }
ul { padding-left: 20px; }
header p { margin: 4px 0 18px; }
header p, footer, figcaption, dt, small, .legend, .across, .empty, thead { color: var(--soft); }
footer, figcaption, dt, small, .legend, .across, thead { font-size: 13px; }
footer { margin-top: 28px; }
figure, .card, .warning { padding: 14px 16px; border: 1px solid var(--rule); border-radius: 8px;
  background: var(--card); }
figure, .figures div, tr { break-inside: avoid; }
.warning { margin-bottom: 12px; background: var(--warn); }
.figures, .charts, .settings { display: grid; gap: 12px; }
.figures { grid-template-columns: repeat(6, 1fr); }
.figures b { display: block; font-size: 23px; font-weight: 600; white-space: nowrap; }
small { display: block; }
.figures div:first-child b { color: var(--first); }
.charts { grid-template-columns: 1fr 1fr; }
.charts figure:first-child:nth-last-child(odd) { grid-column: 1 / -1; }
.settings { grid-template-columns: repeat(auto-fit, minmax(min(280px, 100%), 1fr));
  align-items: start; }
.first { --colour: var(--first); } .second { --colour: var(--second); }
.third { --colour: var(--third); } .fourth { --colour: var(--fourth); }
.fifth { --colour: var(--fifth); } .sixth { --colour: var(--sixth); }
.faint { --colour: var(--faint); } .reference { --colour: var(--soft); }
.legend { display: flex; flex-wrap: wrap; gap: 0 14px; }
.legend > span:first-child { margin-right: auto; }
.key + .key { margin-left: 14px; }
.key::before { content: ""; display: inline-block; width: 14px; margin: 0 5px 3px 0;
  border-top: 3px solid var(--colour); }
.plot { position: relative; height: 180px; margin: 14px 12px 24px 44px; touch-action: pan-y; }
.plot > svg { display: block; width: 100%; height: 100%; }
.plot svg { overflow: visible; }
.across { margin: 0 12px 8px 44px; text-align: center; }
.empty { padding: 48px 0; text-align: center; }
.grid { stroke: var(--rule); }
text { fill: var(--soft); font-size: 12px; }
text.x { text-anchor: middle; } text.y { text-anchor: end; }
polyline { fill: none; stroke: var(--colour); stroke-width: 2; stroke-linejoin: round;
  vector-effect: non-scaling-stroke; }
polyline.faint { stroke-width: 1.25; }
polyline.reference { stroke-width: 1; stroke-dasharray: 5 4; }
circle, .plot rect { fill: var(--colour); }
circle.point { opacity: 0.3; }
.spot, .tip { position: absolute; pointer-events: none; }
.spot { width: 12px; height: 12px; margin: -6px; border: 2px solid var(--ink); border-radius: 50%; }
.tip { z-index: 1; padding: 4px 8px; border-radius: 5px; background: var(--ink);
  color: var(--card); font-size: 13px; white-space: pre; }
table { width: 100%; border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { padding: 4px 12px 4px 0; text-align: left; font-weight: 400; vertical-align: top; }
tr > :last-child { padding-right: 0; }
.number { text-align: right; white-space: nowrap; }
.bar { width: 50%; vertical-align: middle; }
.bar svg { display: block; width: 100%; height: 12px; fill: var(--first); }
.wide { margin-top: 12px; }
.panels figure { min-width: 0; }
.panels .plot { height: 240px; }
.panels .legend > span + span { display: flex; flex-wrap: wrap; gap: 0 14px; }
.panels .key + .key { margin-left: 0; }
.cells { margin-bottom: 8px; overflow-x: auto; }
.cells table { overflow-wrap: break-word; }
.cells tr > * { padding: 5px 8px; }
.cells tr > :first-child { padding-left: 0; }
.cells td, .cells th + th { text-align: right; }
.cells td { border: 1px solid var(--card); white-space: nowrap; print-color-adjust: exact;
  background: color-mix(in srgb, var(--colour, transparent) var(--shade, 0%), transparent); }
.shade1 { --shade: 9%; } .shade2 { --shade: 20%; } .shade3 { --shade: 31%; }
.shade4 { --shade: 42%; } .shade5 { --shade: 53%; }
.ranking { margin-bottom: 8px; font-size: 13px; }
.ranking tbody tr > * { padding-block: 2px; }
.ranking .number { width: 1%; }
.settings table { table-layout: fixed; font-size: 13px; }
.settings tr { border-top: 1px solid var(--rule); }
.settings th { color: var(--soft); }
@media (max-width: 960px) { .figures { grid-template-columns: repeat(3, 1fr); } }
@media screen and (max-width: 680px) {
  h1 { font-size: 22px; }
  .figures .card { padding: 10px 12px; }
  .figures b { font-size: 18px; }
  .figures { grid-template-columns: 1fr 1fr; }
  .charts { grid-template-columns: 1fr; }
  .bar { width: 25%; }
}
@media print {
  body { padding: 0; background: none; font-size: 13px; }
  .plot { height: 130px; }
  .settings { grid-template-columns: 1fr 1fr; }
  .settings table { font-size: 11px; }
  .settings th, .settings td { padding-block: 2px; }
  .spot, .tip { display: none; }
}
"""

SCRIPT = """
for (const plot of document.querySelectorAll(".plot")) {
  const points = JSON.parse(plot.dataset.points);
  const [spot, tip] = ["spot", "tip"].map(className =>
    plot.appendChild(Object.assign(document.createElement("div"), {className, hidden: true})));
  tip.setAttribute("role", "status");
  let shown = points.length - 1;
  const show = index => {
    shown = Math.max(0, Math.min(index, points.length - 1));
    const [x, y, text] = points[shown];
    tip.textContent = text;
    spot.hidden = tip.hidden = false;
    spot.style.left = tip.style.left = x + "%";
    spot.style.top = tip.style.top = y + "%";
    tip.style.transform = `translate(${-x}%, ${y < 35 ? "12px" : "calc(-100% - 12px)"})`;
  };
  plot.onpointermove = plot.onpointerdown = event => {
    const box = plot.getBoundingClientRect();
    const distances = points.map(([x, y]) => Math.hypot(
      box.left + x * box.width / 100 - event.clientX,
      (box.top + y * box.height / 100 - event.clientY) / 4));
    show(distances.indexOf(Math.min(...distances)));
  };
  const hide = () => { spot.hidden = tip.hidden = true; };
  plot.onpointerleave = event => { if (event.pointerType !== "touch") hide(); };
  plot.onblur = hide;
  plot.onfocus = () => show(shown);
  plot.onkeydown = event => {
    const step = {ArrowLeft: -1, ArrowRight: 1}[event.key];
    if (step) { event.preventDefault(); show(shown + step); }
  };
}
"""
