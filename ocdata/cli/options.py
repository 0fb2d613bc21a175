"""Options that several commands take, and the reading of their values."""

import re
from pathlib import Path
from typing import Annotated

import typer

from ocdata.errors import OcdataError

DEFAULT_CAMPAIGN = Path("campaign")
CampaignOption = Annotated[Path, typer.Option("-C", "--campaign", metavar="DIR", help="The campaign folder.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON value and nothing else.")]
JobsOption = Annotated[int | None, typer.Option("--jobs", "-j", min=1, help="Processes. Default: the cores.")]
LevelOption = Annotated[
    str | None, typer.Option(help="The level of theory, by engine or id, if there are several.")
]
EngineOption = Annotated[
    str, typer.Option(help="vasp, gpaw, chgnet, xtb, a checkpoint, or an ASE calculator's module:factory.")
]
NewLevelOption = Annotated[
    bool, typer.Option("--new-level", help="Accept that changed engine settings start a new level of theory.")
]
SetOption = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a setting. Repeatable.")
]
LaunchpadOption = Annotated[
    Path | None, typer.Option(metavar="FILE", help="The database's my_launchpad.yaml. Default: as for lpad.")
]
FolderOption = Annotated[
    Path | None, typer.Option("-o", "--output", metavar="DIR", help="Default: inside the campaign.")
]
ElementsOption = Annotated[
    list[str] | None, typer.Option(metavar="Cu,Pd", help="Only catalysts made of nothing but these.")
]
MillerOption = Annotated[list[str] | None, typer.Option(metavar="H,K,L", help="Only this facet. Repeatable.")]
DataOption = Annotated[
    Path | None,
    typer.Option(metavar="PATH", help="An export, or one split of LMDB. Default: the campaign's."),
]
DeviceOption = Annotated[str, typer.Option(help="cpu, cuda or cuda:N. auto is a GPU if there is one.")]
StatedEnergyOption = Annotated[
    str | None, typer.Option(help="adsorption or total, for others' files, which do not say what they hold.")
]
ThreadsOption = Annotated[
    int | None,
    typer.Option("--jobs", "-j", min=1, help="CPU threads; for training on a GPU, loader processes."),
]


def comma_list(text: str) -> list[str]:
    return text.replace(",", " ").split()


def parse_count(text: str) -> int:
    """A size as the paper writes it: 200k, 2M."""
    scale = {"k": 1000, "m": 1_000_000}.get(text[-1:].lower(), 1)
    try:
        return round(float(text if scale == 1 else text[:-1]) * scale)
    except (ValueError, OverflowError):
        raise OcdataError(f"{text!r} is not a size. Write it as 5000, 200k or 2M.") from None


def parse_millers(texts: list[str] | None) -> list[list[int]]:
    """Indices written as 1,1,-2 or as 11-2."""
    millers = []
    for text in texts or []:
        bare = text.strip("()[] ")
        words = comma_list(bare) if len(comma_list(bare)) > 1 else re.findall(r"-?.", bare)
        if len(words) != 3 or not all(re.fullmatch(r"-?[0-9]+", word) for word in words):
            raise OcdataError(f"--miller {text}: give three whole numbers, such as 1,1,1 or 1,0,-1.")
        millers.append(list(map(int, words)))
    return millers
