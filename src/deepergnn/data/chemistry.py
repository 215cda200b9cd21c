"""Molecules as graphs, with the atom and bond features of the Open Graph Benchmark.

Worker processes import this module, so it needs only RDKit and NumPy.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from rdkit import Chem, rdBase
from rdkit.Chem.Scaffolds import MurckoScaffold

from deepergnn.data.arrays import Array

MAX_ATOMS = 5_000
_MAX_CHARACTERS = {"smiles": 20_000, "molblock": 2_000_000}


def _numbered(kind: Any, names: str) -> dict[Any, int]:
    return {kind.names[name]: code for code, name in enumerate(names.split())}


# In each feature, a value outside the list takes the code after the last.
_CHIRALITY = _numbered(
    Chem.ChiralType, "CHI_UNSPECIFIED CHI_TETRAHEDRAL_CW CHI_TETRAHEDRAL_CCW CHI_OTHER"
)
_HYBRIDISATION = _numbered(Chem.HybridizationType, "SP SP2 SP3 SP3D SP3D2")
_BOND_TYPE = _numbered(Chem.BondType, "SINGLE DOUBLE TRIPLE AROMATIC")
_STEREO = _numbered(Chem.BondStereo, "STEREONONE STEREOZ STEREOE STEREOCIS STEREOTRANS")
_STEREO[Chem.BondStereo.STEREOANY] = 0  # An SD file's way to leave it open, as SMILES does with 0.


class Featurised(NamedTuple):
    """Packed molecules. One that could not be read has no atoms, and a problem.

    Attributes:
        atoms: `[atoms, 9]` features.
        bonds: `[bonds, 5]`: the two atoms, numbered within their molecule, and three features.
        counts: `[molecules, 2]`: atoms and bonds.
        texts: For each molecule its problem, canonical SMILES and scaffold, or empty text.
    """

    atoms: Array
    bonds: Array
    counts: Array
    texts: list[tuple[str, str, str]]


def parse(text: str | None, notation: str) -> tuple[Any, str]:
    """The molecule, or None and the reason."""
    if not text:
        return None, "the SMILES is empty"
    if len(text) > _MAX_CHARACTERS[notation]:
        return None, f"the structure is over the limit of {_MAX_CHARACTERS[notation]:,} characters"
    with rdBase.BlockLogs(), _stereo_as_in_ogb():
        molecule = _parse(text, notation, sanitize=True)
        if molecule is None:
            return None, _diagnose(text, notation)
    if not 0 < molecule.GetNumAtoms() <= MAX_ATOMS:
        return None, f"the molecule has {molecule.GetNumAtoms():,} atoms, not 1 to {MAX_ATOMS:,}"
    return molecule, ""


def featurise(structures: Sequence[str | None], notation: str, identify: bool) -> Featurised:
    """`identify` adds the canonical SMILES and the scaffold, which double the time."""
    atoms: list[int] = []
    bonds: list[int] = []
    counts, texts = [], []
    for structure in structures:
        molecule, problem = parse(structure, notation)
        if molecule is None:
            counts.append((0, 0))
            texts.append((problem, "", ""))
            continue
        counts.append((molecule.GetNumAtoms(), molecule.GetNumBonds()))
        for index in range(counts[-1][0]):
            atoms += _atom_features(molecule.GetAtomWithIdx(index))
        for index in range(counts[-1][1]):
            bonds += _bond_features(molecule.GetBondWithIdx(index))
        texts.append(("", *_identities(molecule)) if identify else ("", "", ""))
    return Featurised(
        np.array(atoms, np.uint8).reshape(-1, 9),
        np.array(bonds, np.int16).reshape(-1, 5),
        np.array(counts, np.int64).reshape(-1, 2),
        texts,
    )


@contextmanager
def _stereo_as_in_ogb() -> Iterator[None]:
    """RDKit's newer perception, which may become its default, gives double bonds other codes."""
    if Chem.GetUseLegacyStereoPerception():
        yield
        return
    Chem.SetUseLegacyStereoPerception(True)
    try:
        yield
    finally:
        Chem.SetUseLegacyStereoPerception(False)


def _parse(text: str, notation: str, sanitize: bool) -> Any:
    if notation == "molblock":
        return Chem.MolFromMolBlock(text, sanitize=sanitize)
    # RDKit would stop at a space or an accent, and return the part before it.
    if not (text.isascii() and text.isprintable()):
        return None
    options = Chem.SmilesParserParams()
    options.parseName, options.sanitize, options.removeHs = False, sanitize, sanitize
    return Chem.MolFromSmiles(text, options)


def _diagnose(text: str, notation: str) -> str:
    rough = _parse(text, notation, sanitize=False)
    if rough is None:
        return f"the {'SMILES' if notation == 'smiles' else 'structure'} does not parse"
    reasons = [problem.Message() for problem in Chem.DetectChemistryProblems(rough)]
    return f"RDKit refuses the molecule: {' '.join(reasons[0].split()) if reasons else 'unsound'}"


def _identities(molecule: Any) -> tuple[str, str]:
    canonical = Chem.MolToSmiles(molecule)
    try:
        with rdBase.BlockLogs():
            return canonical, MurckoScaffold.MurckoScaffoldSmiles(
                mol=molecule, includeChirality=True
            )
    except (ValueError, RuntimeError):  # Cutting side chains can leave a metal complex unsound.
        return canonical, canonical


def _atom_features(atom: Any) -> tuple[int, ...]:
    element, charge = atom.GetAtomicNum(), atom.GetFormalCharge()
    return (
        element - 1 if 1 <= element <= 118 else 118,
        _CHIRALITY.get(atom.GetChiralTag(), 4),
        min(atom.GetTotalDegree(), 11),
        charge + 5 if -5 <= charge <= 5 else 11,
        min(atom.GetTotalNumHs(), 9),
        min(atom.GetNumRadicalElectrons(), 5),
        _HYBRIDISATION.get(atom.GetHybridization(), 5),
        atom.GetIsAromatic(),
        atom.IsInRing(),
    )


def _bond_features(bond: Any) -> tuple[int, ...]:
    return (
        bond.GetBeginAtomIdx(),
        bond.GetEndAtomIdx(),
        _BOND_TYPE.get(bond.GetBondType(), 4),
        _STEREO.get(bond.GetStereo(), 5),
        bond.GetIsConjugated(),
    )
