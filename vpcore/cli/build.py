"""`vpcore build`."""

from typing import Any

import click

import vpcore
from vpcore.cli.shared import (
    json_option,
    plugin_option,
    print_json,
    print_table,
    run_option,
    set_option,
)
from vpcore.progress import echo


@click.command("build")
@click.argument("spec")
@run_option
@set_option
@json_option
@plugin_option
def command(spec: str, as_json: bool, **options: Any) -> None:
    """Check a SPEC, a file or a preset, and write its run folder."""
    run = vpcore.build(spec, **options)
    summary = run.summary
    if as_json:
        print_json({"run": str(run.path), **summary})
        return
    rows = [
        [
            f"{node['kind']}.{node['name']}",
            node["use"],
            ", ".join(node["from"]),
            "x".join(map(str, node["shape"])),
            str(node["period"]),
            f"{node['parameters']:,}",
            f"{node['flops'] / 1e9:.3f}",
        ]
        for node in summary["nodes"]
    ]
    print_table(["node", "use", "from", "shape", "period", "parameters", "GFLOP"], rows, 3)
    clips = ", ".join(f"{count:,} {split}" for split, count in summary["clips"].items())
    echo(
        f"\n{summary['parameters']:,} parameters; {summary['flops'] / 1e9:.3g} GFLOP in a training "
        f"clip's forward pass.\n{summary['context']} frames to {summary['horizon']} ticks. "
        f"Clips: {clips}.\nRun: {run.path}"
    )
