"""The `ocdata` command."""

import io
import os
import sys
import tempfile
import traceback
from typing import NoReturn

import typer

from ocdata.cli import (
    cluster,
    dataset,
    demo,
    importing,
    inference,
    preparation,
    queue,
    reports,
    run,
    sample,
    screen,
    structures,
    train,
)
from ocdata.errors import OcdataError

app = typer.Typer(
    help="Sample, relax, export and learn adsorbate-catalyst structures by the OC20 protocol.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # importing rich would double the time of --help
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
for module in (
    demo,
    sample,
    structures,
    run,
    cluster,
    queue,
    preparation,
    importing,
    dataset,
    train,
    inference,
    screen,
    reports,
):
    app.add_typer(module.commands)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # Å and σ must not end a command in a Latin-1 terminal
        sys.stdout.reconfigure(errors="replace")
    try:
        app(prog_name="ocdata")
    except OcdataError as error:
        _fail(str(error))
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        sys.exit(1)
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        _fail(f"{where}{error.strerror or error}. Put that right, then run the same command again.")
    except MemoryError:
        _fail("Out of memory. Give the command more, or fewer --jobs, then run it again.")
    except Exception as error:
        with tempfile.NamedTemporaryFile("w", prefix="ocdata-", suffix=".log", delete=False) as log:
            traceback.print_exc(file=log)
        _fail(f"{type(error).__name__}: {error}\nThis is a fault in ocdata. The details are in {log.name}.")


def _fail(message: str) -> NoReturn:
    print(f"Error: {message}", file=sys.stderr)
    sys.exit(1)
