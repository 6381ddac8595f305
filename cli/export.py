"""``driftsync export``."""

from __future__ import annotations

import json
from pathlib import Path

import click

from . import rl_checks as checks
from .options import json_option
from .text import one_line


@click.command()
@click.argument("run_dir", type=click.Path(path_type=Path))
@click.option(
    "--out",
    required=True,
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="The file to write: .onnx for ONNX, or .pt2 for torch.export.load.",
)
@checks.stored_policy_options
@json_option
def export(
    run_dir: Path,
    out: Path,
    sample: bool | None,
    last: bool,
    network_name: str | None,
    as_json: bool,
) -> None:
    """Write the policy in RUN_DIR as one file that runs without driftsync.

    It takes a batch of raw observations of any size, and gives actions within their bounds.
    """
    checks.prepare_imports()

    from ..coordinator.rl.export import check_export_path, export_policy

    checks.check_writable("--out", out, check_export_path(out).parent)
    policy, _, sample = checks.stored_policy(run_dir, last, network_name, sample)
    inputs, outputs = export_policy(policy._design, policy._agent.get_state(), out, sample)
    actions = "sampled" if sample else "greedy"
    if as_json:
        ports = {"inputs": inputs, "outputs": outputs}
        plain = {side: [port._asdict() for port in own] for side, own in ports.items()}
        click.echo(json.dumps({"file": str(out), "algo": policy.algo, "actions": actions} | plain))
        return
    click.echo(one_line(f"Wrote {out}, which takes {actions} actions"))
    for side, own in ("in ", inputs), ("out", outputs):
        for name, dtype, shape in own:
            axes = ", ".join(map(str, ("batch", *shape)))
            click.echo(one_line(f"  {side}  {name}: {dtype} [{axes}]"))
