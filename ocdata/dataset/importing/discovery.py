"""Which files under the user's paths hold calculations."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ocdata.archives import OPENERS
from ocdata.calculations.vasp_folders import RECORD
from ocdata.campaign.folder import MARKER
from ocdata.errors import OcdataError

FileKind = Literal["vasprun", "outcar", "backup", "traj", "xyz", "release"]
_PATTERNS: dict[FileKind, str] = {
    "backup": r"error\.\d+\.tar",  # custodian's
    "traj": r".*\.traj",
    "xyz": r".*\.(ext)?xyz",
    "vasprun": r".*vasprun.*\.xml([._-].*|\d+)?",
    "outcar": r"outcar([._-].*|\d+)?|.*[._-]outcar",
}
_NOT_OUTPUT = r".*\.(py|sh|png|jpg|pdf|json|csv|swp|md5|sha256)"


@dataclass(frozen=True)
class Source:
    path: Path
    kind: FileKind
    name: str  # for people: enough of the path to tell it from its neighbours
    partner: Path | None = None  # the OUTCAR of a vasprun.xml, or the list of a text release


def uncompressed_name(path: Path) -> str:
    return path.stem if path.suffix.lower() in OPENERS else path.name


def find_sources(paths: Sequence[Path], problems: dict[str, str]) -> tuple[list[Source], int]:
    """The files to read, each once, and the number of `ocdata inputs` folders that have not run yet."""
    found: dict[Path, Source] = {}
    waiting = 0
    for path in paths:
        if not path.exists():
            raise OcdataError(f"{path} does not exist. Check the path.")
        sources = []
        if path.is_dir():
            for folder, names in _walk(path, problems):
                inside = list(_in_folder(folder, names, path))
                waiting += RECORD in names and not inside
                sources += inside
        else:
            sources = list(_in_folder(path.parent, [path.name], path.parent, named=True))
        if not sources and not waiting and not _is_list(path):
            problems.setdefault(
                str(path),
                f"{path} {'holds' if path.is_dir() else 'is'} no vasprun.xml, OUTCAR, .traj or .extxyz file. "
                "Name those, or their folders; unpack archives first.",
            )
        for source in sources:
            found.setdefault(source.path.resolve(), source)
    partners = {source.partner.resolve() for source in found.values() if source.partner}
    return [source for real, source in found.items() if real not in partners], waiting


def _walk(root: Path, problems: dict[str, str]) -> Iterator[tuple[Path, list[str]]]:
    def unreadable(error: OSError) -> None:
        problems[str(error.filename)] = f"{error.filename} cannot be read: {error.strerror}."

    seen, pending = set(), [root]
    while pending:  # os.walk recurses, and would follow a loop of links for ever
        folder = pending.pop()
        if (real := folder.resolve()) in seen:
            continue
        seen.add(real)
        try:
            entries = sorted(
                (e for e in os.scandir(folder) if e.name[0] != "."), key=lambda entry: entry.name
            )
        except OSError as error:
            unreadable(error)
            continue
        if folder == root or all(entry.name != MARKER for entry in entries):  # not a campaign's own files
            pending += [folder / entry.name for entry in reversed(entries) if entry.is_dir()]
            yield folder, [entry.name for entry in entries if entry.is_file() or not Path(entry).exists()]


def _kind(path: Path) -> FileKind | None:
    name = uncompressed_name(path).lower()
    if re.fullmatch(_NOT_OUTPUT, name):
        return None
    return next((kind for kind, pattern in _PATTERNS.items() if re.fullmatch(pattern, name)), None)


def _is_list(path: Path) -> bool:
    """One of a text release, which a shell's `*` names along with its structures."""
    return bool(re.fullmatch(r"\d+\.txt", uncompressed_name(path).lower()))


def _in_folder(folder: Path, names: list[str], root: Path, named: bool = False) -> Iterator[Source]:
    by_plain_name = {uncompressed_name(Path(name)).lower(): folder / name for name in names}
    for path in (folder / name for name in names):
        plain = uncompressed_name(path)
        kind = _kind(path) or ("vasprun" if named and plain.lower().endswith(".xml") else None)
        if kind == "xyz" and (listing := _list_beside(folder, plain.rpartition(".")[0])):
            yield Source(path, "release", path.name, listing)
        elif kind in ("traj", "xyz"):
            yield Source(path, kind, path.name)
        elif kind:
            outcar = plain.lower().replace("vasprun", "outcar").replace(".xml", "")
            where = folder.relative_to(root) if folder != root else Path(root.resolve().name)
            partner = by_plain_name.get(outcar) if kind == "vasprun" else None
            yield Source(path, kind, (where / path.name).as_posix(), partner)


def _list_beside(folder: Path, stem: str) -> Path | None:
    candidates = (folder / f"{stem}.txt{suffix}" for suffix in ("", *OPENERS))
    return next((path for path in candidates if stem.isdecimal() and path.is_file()), None)
