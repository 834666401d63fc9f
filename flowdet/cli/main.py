"""The `flowdet` command: its sub-commands, and the exit status for each kind of end."""

import os
import signal
import sys
from typing import Annotated, NoReturn

import typer

from flowdet.api.log import write_line
from flowdet.cli import align, describe, doctor, profile, run, simulate, tune, view
from flowdet.cli.eval import evaluate
from flowdet.cli.model import compare, export, inspect, ops, prepare, quantize, train
from flowdet.errors import FlowdetError, RunError
from flowdet.platform.signals import stop_signals
from flowdet.version import __version__

REFUSED = 2


def _group(summary: str) -> typer.Typer:
    # Without rich, whose import alone would take longer than the rest of --help.
    return typer.Typer(
        help=summary,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )


app = _group("Run detection pipelines from a YAML graph. Try: flowdet run dod")
model = _group("Inspect, prepare, quantise, compare, export and train models.")

app.command()(run.run)
app.command()(view.view)
app.command("eval")(evaluate)
app.command()(align.align)
app.command()(describe.check)
app.command()(describe.draw)
app.command()(profile.profile)
app.command()(simulate.simulate)
app.command()(tune.tune)
app.command()(describe.nodes)
app.command()(describe.graphs)
app.command()(describe.schema)
app.command()(doctor.doctor)
model.command()(inspect.inspect)
model.command()(prepare.prepare)
model.command()(quantize.quantize)
model.command()(compare.compare)
model.command()(export.export)
model.command()(ops.ops)
model.command()(train.train)
app.add_typer(model, name="model")


def _show_version(asked: bool) -> None:
    if asked:
        print(f"flowdet {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


def _fail(message: str, status: int) -> NoReturn:
    write_line(message, "error")
    sys.exit(status)


def _refuse_near_misses(words: list[str]) -> None:
    """`flowdet quantize` and `--rgb DIR`, for which typer's own message would not say what to write."""
    if words and words[0] in {
        command.callback.__name__ for command in model.registered_commands if command.callback
    }:
        raise FlowdetError(f'there is no command "{words[0]}". Did you mean "flowdet model {words[0]}"?')
    for word in words[1:] if words[:1] not in (["model"], ["align"]) else ():
        if (name := word.partition("=")[0]) in ("--rgb", "--ir", "--source", "--model"):
            raise FlowdetError(f"{name} is a param of the graph, not a flag. Write {name[2:]}=VALUE.")


def _discard_stdout() -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or Python complains again as it exits


def main() -> None:
    for number in set(stop_signals()) - {signal.SIGINT}:  # until a run takes them over
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        try:
            _refuse_near_misses(sys.argv[1:])
            app(prog_name="flowdet")
        except SystemExit as end:
            if isinstance(end.__context__, BrokenPipeError):  # typer would exit without a word
                raise end.__context__ from None
            raise
        finally:
            if sys.stdout:
                sys.stdout.flush()
    except RunError as error:
        _fail(f"flowdet: error: {error}", 1)
    except FlowdetError as error:
        _fail(str(error), REFUSED)
    except BrokenPipeError:
        _discard_stdout()
        _fail("flowdet: stdout was closed before everything was printed. The files are complete.", 1)
    except MemoryError:
        _fail("flowdet: error: out of memory. Free some, or raise this process's limit.", 1)
    except OSError as error:
        _discard_stdout()
        _fail(f"flowdet: error: {error.filename or 'output'}: {error.strerror or error}.", 1)
