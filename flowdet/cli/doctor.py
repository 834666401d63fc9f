import typer

from flowdet.cli.tables import table


def doctor() -> None:
    """Check the providers, CPUs, memory and installed wheels."""
    from flowdet.cli.doctor_checks import diagnose

    findings = list(diagnose())
    rows = [("PROBLEM" if finding.problem else "ok", finding.topic, finding.text) for finding in findings]
    print(table(("", "check", "found"), rows, text_columns=3))
    raise typer.Exit(1 if any(finding.problem for finding in findings) else 0)
