"""Numbers that describe a whole molecule: RDKit's quick descriptors, and Morgan counts."""

from collections.abc import Sequence

import numpy as np
from rdkit import rdBase
from rdkit.Chem import rdFingerprintGenerator, rdMolDescriptors

from deepergnn.data.arrays import Array
from deepergnn.data.chemistry import parse

# Saved models depend on these lists and their order.
_PROPERTIES = [
    "CrippenClogP", "CrippenMR", "amw", "tpsa", "labuteASA", "FractionCSP3", "hallKierAlpha",
    "lipinskiHBA", "lipinskiHBD", "NumHBD", "NumRotatableBonds", "NumHeavyAtoms", "NumAtoms",
    "NumHeteroatoms", "NumAmideBonds", "NumRings", "NumAromaticRings", "NumAliphaticRings",
    "NumSaturatedRings", "NumHeterocycles", "NumAromaticHeterocycles", "NumSpiroAtoms",
    "NumBridgeheadAtoms",
]  # fmt: skip
_SURFACE_BINS = {"SlogP_VSA_": 12, "SMR_VSA_": 10, "PEOE_VSA_": 14}
NUM_DESCRIPTORS = len(_PROPERTIES) + sum(_SURFACE_BINS.values())
FINGERPRINT_BITS, _RADIUS = 2048, 2
_LINEAR_UP_TO = 10.0


def describe(smiles: Sequence[str | None], descriptors: bool, fingerprints: bool) -> Array:
    """One row a molecule: the descriptors, then the fingerprint. NaN where it cannot be read."""
    start = NUM_DESCRIPTORS * descriptors
    rows = np.full((len(smiles), start + FINGERPRINT_BITS * fingerprints), np.nan, np.float32)
    properties = rdMolDescriptors.Properties(_PROPERTIES)
    morgan = rdFingerprintGenerator.GetMorganGenerator(_RADIUS, fpSize=FINGERPRINT_BITS)
    with rdBase.BlockLogs():
        for row, text in zip(rows, smiles, strict=True):
            molecule, _ = parse(text, "smiles")
            if molecule is not None and descriptors:
                values = list(properties.ComputeProperties(molecule))
                for name in _SURFACE_BINS:
                    values += getattr(rdMolDescriptors, name)(molecule)
                # Logarithmic when large, so that one huge molecule does not swamp the rest.
                row[:start] = np.arcsinh(np.array(values) / _LINEAR_UP_TO)
            if molecule is not None and fingerprints:
                row[start:] = np.log1p(morgan.GetCountFingerprintAsNumPy(molecule))
    return rows
