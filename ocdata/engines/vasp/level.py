"""The level of theory of VASP settings, and of a run that somebody else set up."""

import math
from typing import Any

import numpy as np

from ocdata.engines.base import Level, Role
from ocdata.engines.vasp.kpoints import mesh_for
from ocdata.engines.vasp.output import UNNAMED_DISPERSION, Mesh, VaspOutput, element_of, tag_value
from ocdata.engines.vasp.potcars import setup_of, title_of
from ocdata.engines.vasp.settings import VaspSettings
from ocdata.frames import ORGANIC
from ocdata.schema import differences

# eV per atom, from H2, H2O, CO and N2 (Chanussot et al., ACS Catal. 11, 6059, 2021).
PAPER_GAS_ENERGIES = {"H": -3.477, "O": -7.204, "C": -7.282, "N": -8.083}
DEFINING = ("gga", "encut", "ismear", "sigma", "ispin", "ivdw", "prec", "lreal", "lasph", "kpoint_length")
# Tags that change how a run converges, or what it writes, but not its energy.
AIDS = frozenset(
    """ALGO IALGO ISEARCH AMIX BMIX AMIN AMIX_MAG BMIX_MAG IMIX MAXMIX INIMIX MIXPRE WC TIME LMAXMIX NELM
    NELMIN NELMDL EDIFF NBANDS NCORE NPAR KPAR NSIM LPLANE LSCALAPACK LSCALU ISTART ICHARG INIWAV IWAVPR
    WEIMIN LDIAG NFREE ISYM SYMPREC LWAVE LCHARG LAECHG LORBIT NEDOS LVTOT LVHAR LELF NWRITE SYSTEM
    """.split()  # noqa: SIM905
)
# Further physics, with the value at which each is off.
_SWITCHES: dict[str, Any] = {
    **dict.fromkeys(("LHFCALC", "LUSE_VDW", "METAGGA", "XC", "LSORBIT", "LNONCOLLINEAR", "LSOL"), False),
    **dict.fromkeys(("LDAU", "LDIPOL", "LMONO", "ADDGRID", "ML_LMLFF"), False),
    **dict.fromkeys(("IDIPOL", "EFIELD", "PSTRESS", "VOSKOWN"), 0),
    "NUPDOWN": -1,
}
# Their parameters, with the values of a plain GGA. A switch may bring other defaults.
_DETAILS = {
    "AEXX": 0,
    "HFSCREEN": 0,
    "AGGAC": 1,
    "PARAM1": 0.1234,
    "PARAM2": 1,
    "ZAB_VDW": -0.8491,
    "LDAUTYPE": 2,
}
_DETAILS |= dict.fromkeys(("VDW_S6", "VDW_S8", "EB_K"), math.nan)
_PRECISIONS = {"n": "Normal", "a": "Accurate", "l": "Low", "m": "Medium", "h": "High", "s": "Single"}
_USUAL_LENGTHS = (40, 30, 50, 20, 60, 25, 35, 45, 80, 100)


def physics_of(settings: VaspSettings) -> dict[str, Any]:
    physics = {name: getattr(settings, name) for name in DEFINING}
    physics |= {name: float(physics[name]) for name in ("encut", "sigma", "kpoint_length")}
    physics["potcars"] = {
        element: title_of(setup)
        for element, setup in settings.setups.items()
        if setup != setup_of(element, {})
    }
    tags = {tag: _plain(value) for tag, value in settings.incar.items() if tag not in AIDS}
    physics["incar"] = {tag: value for tag, value in tags.items() if value != _SWITCHES.get(tag)}
    return physics


def level_with(physics: dict[str, Any]) -> Level:
    is_papers = physics == physics_of(VaspSettings())
    return Level(engine="vasp", physics=physics, gas_energies=PAPER_GAS_ENERGIES if is_papers else None)


def level_of(output: VaspOutput, settings: VaspSettings | None = None) -> Level:
    """The level of `settings` (by default the paper's) if the run agrees with them, else one of its own."""
    physics = physics_of(settings or VaspSettings())
    all_reported = physics["incar"].keys() <= output.parameters.keys()
    if (
        all_reported
        and output.parameters.get("IVDW") != UNNAMED_DISPERSION
        and not departures(output, physics)
    ):
        return level_with(physics)
    return level_with(_found(output, physics["kpoint_length"]))


def departures(output: VaspOutput, physics: dict[str, Any], role: Role | None = None) -> list[str]:
    """How a run differs from the `physics` of a level, such as "encut was 350.0 and is now 400.0".

    A level's POTCARs count only for the elements that the run has, so a molecule fits its slabs' level.
    """
    length = physics["kpoint_length"]
    found = _found(output, length if isinstance(length, float) else _USUAL_LENGTHS[0], role)
    elements = set(map(element_of, output.potcars))
    reported = {tag: value for tag, value in physics["incar"].items() if tag in output.parameters}
    found["incar"] = {tag: _plain(output.parameters[tag]) for tag in reported} | {
        tag: value
        for tag, value in found["incar"].items()
        if tag not in _DETAILS or tag in output.incar  # a default follows from its switch
    }
    if physics["ivdw"] and found["ivdw"] == UNNAMED_DISPERSION:
        found["ivdw"] = physics["ivdw"]
    expected = physics | {
        "potcars": {element: title for element, title in physics["potcars"].items() if element in elements},
        "incar": {
            tag: value for tag, value in physics["incar"].items() if tag in found["incar"] or tag in _SWITCHES
        },
    }
    return differences(expected, found)


def _found(output: VaspOutput, kpoint_length: float, role: Role | None = None) -> dict[str, Any]:
    tags = output.parameters
    gga = tags.get("GGA", "--")
    if gga in ("--", ""):  # the POTCAR's own
        gga = {"PAW_PBE": "PE", "PAW_GGA": "91"}.get(output.potcars[0].split()[0], "CA")
    # A negative ROPT is the mark of LREAL = Auto, which is otherwise reported as plain T.
    automatic = "-" in str(tags.get("ROPT")) or str(output.incar.get("LREAL"))[0] in "Aa"
    ivdw = tags.get("IVDW", 0)
    return {
        "gga": f"{gga:g}" if isinstance(gga, float) else str(gga).upper(),
        "encut": tags["ENCUT"],
        "ismear": int(tags["ISMEAR"]),
        "sigma": tags["SIGMA"],
        "ispin": int(tags["ISPIN"]),
        "ivdw": ivdw if isinstance(ivdw, str) else int(ivdw),
        "prec": _PRECISIONS.get(str(tags["PREC"])[:1].lower(), tags["PREC"]),
        "lreal": bool(tags["LREAL"]) and ("Auto" if automatic else True),
        "lasph": bool(tags.get("LASPH")),
        "kpoint_length": _kpoint_rule(output, kpoint_length, role),
        "potcars": {
            element: title
            for title in output.potcars
            if title != title_of(setup_of(element := element_of(title), {}))
        },
        "incar": _further_physics(output),
    }


def _further_physics(output: VaspOutput) -> dict[str, Any]:
    tags = output.parameters
    found = {tag: _plain(tags[tag]) for tag in _SWITCHES if tags.get(tag, "") not in ("", "--")}
    found = {tag: value for tag, value in found.items() if value not in (_SWITCHES[tag], "NONE")}
    if "XC" not in output.incar:  # left unset, it only restates GGA
        found.pop("XC", None)
    if tags.get("LMETAGGA") is True:
        found.setdefault("METAGGA", True)
    in_force = tags if found else output.incar
    found |= {tag: tags[tag] for tag, plain in _DETAILS.items() if tag in in_force and tags[tag] != plain}
    if found.get("LDAU"):
        columns = (
            np.ravel(output.incar.get(tag) or tags.get(tag, 0)).tolist()
            for tag in ("LDAUL", "LDAUU", "LDAUJ")
        )
        rows = zip(map(element_of, output.potcars), *columns, strict=False)
        found["LDAU"] = {element: values for element, *values in rows if values[1]} or True
    neutral = float(output.valences.sum())
    if not math.isclose(tags.get("NELECT", neutral), neutral, abs_tol=1e-3):
        found["charge"] = round(neutral - tags["NELECT"], 3)
    if tags.get("ICHARG", 0) >= 10:
        found["ICHARG"] = tags["ICHARG"]
    return found


def _kpoint_rule(output: VaspOutput, preferred: float, role: Role | None) -> float | str:
    """The first length that explains the mesh. Two meshes on one cell can never share it."""
    mesh, frames = output.mesh, output.frames
    if not isinstance(mesh, Mesh):
        return mesh
    if role is None:
        role = "gas" if mesh.divisions == (1, 1, 1) and set(frames.numbers) <= set(ORGANIC) else "slab"
    for length in (preferred, *_USUAL_LENGTHS):
        if mesh.divisions == mesh_for(frames.cells[0], role, length):
            return float(length) if mesh.monkhorst_pack else f"{length:g}, centred on Γ"
    return "x".join(map(str, mesh.divisions)) + ("" if mesh.monkhorst_pack else ", centred on Γ")


def _plain(value: Any) -> Any:
    """One spelling for what VASP reads alike: 3 and 3.0, true and ".TRUE.", "scan" and "SCAN"."""
    value = tag_value(" ".join(map(str, value)) if isinstance(value, list) else str(value))
    return value.upper() if isinstance(value, str) else value
