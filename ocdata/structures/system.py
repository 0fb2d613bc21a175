"""A system: one adsorbate on one site of one surface."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from ocdata.files import digest
from ocdata.frames import ADSORBATE, fixed_mask, make_atoms

if TYPE_CHECKING:
    from ase import Atoms

Origin = Literal["sample", "import", "screen"]


def system_id(*content: Any) -> str:
    """The id of the system that `content` (JSON values) describes. Its 52 bits fit a float64 exactly."""
    return f"sys-{digest(*content, length=13)}"


def slab_id(*content: Any) -> str:
    return f"slab-{digest(*content)}"


class SystemInfo(NamedTuple):
    """All about a system but its geometry. A plain tuple, since a campaign loads a million of them."""

    id: str
    slab_id: str  # shared by the systems on one surface
    composition: str  # the catalyst's elements in alphabetical order, "Cu-Pd"
    formula: str  # of the bulk; of the slab where the bulk is unknown
    adsorbate: str  # its name, "*CO"; its formula where no name is known
    adsorbate_formula: str
    natoms: int  # slab and adsorbate
    bulk_id: str | None = None
    miller: tuple[int, int, int] | None = None
    termination: int | None = None  # its number among the distinct surfaces of that facet
    site: str | None = None  # for people: "hollow Cu-Cu-Pd"
    origin: Origin = "sample"
    source: str | None = None  # the name of the file that it came from
    draw: int | None = None  # k, for the k-th draw of the campaign's seed
    split: str = "unassigned"  # set once, when the system joins a campaign

    @property
    def sid(self) -> int:
        """The integer form of the id, which the OC20 formats need."""
        return int(self.id.removeprefix("sys-"), 16)


@dataclass(frozen=True, eq=False)
class System:
    info: SystemInfo
    atoms: Atoms  # the adsorbate on the slab, unrelaxed, with tags and FixAtoms
    is_fragment: bool = False  # imported frames that may belong to the same relaxation as others

    @property
    def slab(self) -> Atoms:
        """The bare slab, in the same cell."""
        atoms, tags = self.atoms, self.atoms.get_tags()
        kept = tags != ADSORBATE
        fixed = fixed_mask(atoms)[kept]
        return make_atoms(atoms.numbers[kept], atoms.positions[kept], atoms.cell.array, tags[kept], fixed)
