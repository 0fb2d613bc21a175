"""POTCARs: which one each element gets, and building the file from the user's licensed library."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from ocdata.archives import open_by_suffix
from ocdata.errors import MachineError, OcdataError

RELEASE = "potpaw_PBE.54"
_MINIMAL = {element: f"{element}_pv" for element in ("K", "Ca", "Rb", "Nb")} | {
    element: f"{element}_sv" for element in ("Sr", "Y", "Zr", "Cs", "Ba", "Sc", "Fr", "Ra")
}
# The date in the title of each setup of the release, as pymatgen records them.
_DATES = dict(
    entry.split(":")
    for entry in """
    Ac:06Sep2000 Ag:02Apr2005 Ag_pv:09Dec2005 Al:04Jan2001 Am:08May2007 Ar:07Sep2000 As:22Sep2009
    As_d:11Apr2003 At:21May2007 Au:04Oct2007 B:06Sep2000 B_h:06Feb2004 B_s:22Jan2003 Ba_sv:06Sep2000
    Be:06Sep2000 Be_sv:06Sep2000 Bi:08Apr2002 Bi_d:06Sep2000 Br:06Sep2000 C:08Apr2002 C_h:06Feb2004
    C_s:06Sep2000 Ca_pv:06Sep2000 Ca_sv:06Sep2000 Cd:06Sep2000 Ce:23Dec2003 Ce_3:06Sep2000 Ce_h:03Mar2005
    Cf:17Oct2013 Cl:06Sep2000 Cl_h:21Jan2003 Cm:17Jan2011 Co:02Aug2007 Co_pv:23Apr2009 Co_sv:23Jul2007
    Cr:06Sep2000 Cr_pv:02Aug2007 Cr_sv:23Jul2007 Cs_sv:08Apr2002 Cu:22Jun2005 Cu_pv:06Sep2000 Dy:23Dec2003
    Dy_3:06Sep2000 Er:01Sep2006 Er_2:17Jan2003 Er_3:06Sep2000 Eu:23Dec2003 Eu_2:06Sep2000 Eu_3:20Oct2008
    F:08Apr2002 F_h:31May2013 F_s:06Sep2000 Fe:06Sep2000 Fe_pv:02Aug2007 Fe_sv:23Jul2007 Fr_sv:29May2007
    Ga:08Apr2002 Ga_d:06Jul2010 Ga_h:09Apr2002 Gd:23Dec2003 Gd_3:06Sep2000 Ge:05Jan2001 Ge_d:03Jul2007
    Ge_h:09Apr2002 H:15Jun2001 H_h:06Feb2004 H_s:15May2010 He:05Jan2001 Hf:20Jan2003 Hf_pv:06Sep2000
    Hg:06Sep2000 Ho:23Dec2003 Ho_3:06Sep2000 I:08Apr2002 In:08Apr2002 In_d:06Sep2000 Ir:06Sep2000
    K_pv:17Jan2003 K_sv:06Sep2000 Kr:07Sep2000 La:06Sep2000 La_s:06Sep2000 Li:17Jan2003 Li_sv:10Sep2004
    Lu:23Dec2003 Lu_3:06Sep2000 Mg:13Apr2007 Mg_pv:13Apr2007 Mg_sv:12Apr2007 Mn:06Sep2000 Mn_pv:02Aug2007
    Mn_sv:23Jul2007 Mo:08Apr2002 Mo_pv:04Feb2005 Mo_sv:02Feb2006 N:08Apr2002 N_h:06Feb2004 N_s:07Sep2000
    Na:08Apr2002 Na_pv:19Sep2006 Na_sv:28Sep2000 Nb_pv:08Apr2002 Nb_sv:25May2007 Nd:23Dec2003 Nd_3:06Sep2000
    Ne:05Jan2001 Ni:02Aug2007 Ni_pv:06Sep2000 Np:06Sep2000 Np_s:06Sep2000 O:08Apr2002 O_h:06Feb2004
    O_s:07Sep2000 Os:17Jan2003 Os_pv:20Jan2003 P:06Sep2000 P_h:08Apr2002 Pa:07Sep2000 Pa_s:07Sep2000
    Pb:08Apr2002 Pb_d:06Sep2000 Pd:04Jan2005 Pd_pv:28Jan2005 Pm:23Dec2003 Pm_3:07Sep2000 Po:10Feb2004
    Po_d:25May2007 Pr:23Dec2003 Pr_3:07Sep2000 Pt:04Feb2005 Pt_pv:12Dec2005 Pu:06Sep2000 Pu_s:06Sep2000
    Ra_sv:29May2007 Rb_pv:06Sep2000 Rb_sv:06Sep2000 Re:17Jan2003 Re_pv:06Sep2000 Rh:04Feb2005
    Rh_pv:25Jan2005 Rn:28Aug2006 Ru:04Feb2005 Ru_pv:28Jan2005 S:06Sep2000 S_h:08Apr2002 Sb:06Sep2000
    Sc:04Feb2005 Sc_sv:07Sep2000 Se:06Sep2000 Si:05Jan2001 Sm:21Nov2014 Sm_3:07Sep2000 Sn:08Apr2002
    Sn_d:06Sep2000 Sr_sv:07Sep2000 Ta:17Jan2003 Ta_pv:07Sep2000 Tb:23Dec2003 Tb_3:06Sep2000 Tc:04Feb2005
    Tc_pv:04Feb2005 Tc_sv:23Mar2010 Te:08Apr2002 Th:07Sep2000 Th_s:06Sep2000 Ti:08Apr2002 Ti_pv:07Sep2000
    Ti_sv:26Sep2005 Tl:08Apr2002 Tl_d:06Sep2000 Tm:23Dec2003 Tm_3:20Jan2003 U:06Sep2000 U_s:06Sep2000
    V:08Apr2002 V_pv:07Sep2000 V_sv:02Aug2007 W:08Apr2002 W_sv:04Sep2015 Xe:07Sep2000 Y_sv:25May2007
    Yb:23Dec2003 Yb_2:06Sep2000 Yb_3:08Jul2013 Zn:06Sep2000 Zr_sv:04Jan2005
    """.split()  # noqa: SIM905
)
# VASP's own layout, ASE's under VASP_PP_PATH, and pymatgen's.
_FOLDERS = ("", RELEASE, "potpaw_PBE_54", "POT_GGA_PAW_PBE_54", "potpaw_PBE")
_FILES = ("{}/POTCAR", "{}/POTCAR.gz", "POTCAR.{}", "POTCAR.{}.gz")


def setup_of(element: str, setups: Mapping[str, str]) -> str:
    return setups.get(element) or _MINIMAL.get(element, element)


def title_of(setup: str) -> str | None:
    """The title that a setup has in the release. None if the release lacks it."""
    return f"PAW_PBE {setup} {_DATES[setup]}" if setup in _DATES else None


def build_potcar(elements: Sequence[str], setups: Mapping[str, str], library: Path | None) -> bytes:
    if library is None:
        raise MachineError(
            f"VASP needs your {RELEASE} library. Name its folder as potcars in machine.toml, "
            "or in the variable OCDATA_POTCARS."
        )
    return b"".join(_read(setup_of(element, setups), library) for element in elements)


def _read(setup: str, library: Path) -> bytes:
    if (expected := title_of(setup)) is None:
        raise OcdataError(f"{RELEASE} has no POTCAR {setup}. Choose another in vasp.setups.")
    candidates = (library / folder / name.format(setup) for folder in _FOLDERS for name in _FILES)
    path = next((path for path in candidates if path.is_file()), None)
    if path is None:
        raise MachineError(f"{library} has no {setup}/POTCAR. Point potcars at a complete {RELEASE} library.")
    try:
        with open_by_suffix(path, "rb") as stream:
            content = bytes(stream.read())
    except Exception as error:  # each decompressor has errors of its own
        raise MachineError(f"{path} cannot be read ({error}). Unpack the library again.") from None
    titles = [" ".join(title.decode("latin-1").split()) for title in re.findall(rb"TITEL *=(.*)", content)]
    if titles != [expected]:
        raise MachineError(
            f"{path} is {' and '.join(titles) or 'no POTCAR'}, where {RELEASE} has {expected}. "
            f"Energies from different releases cannot be combined: point potcars at {RELEASE}."
        )
    if not content.rstrip().endswith(b"End of Dataset"):
        raise MachineError(f"{path} is cut short. Unpack the library again.")
    return content.rstrip() + b"\n"
