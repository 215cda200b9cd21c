import numpy as np
import pytest
from rdkit import Chem
from rdkit.Chem import Crippen

from deepergnn.data.descriptors import FINGERPRINT_BITS, NUM_DESCRIPTORS, describe
from deepergnn.errors import InputError
from tests import samples


def test_a_molecule_is_described_alike_however_it_is_spelled():
    rows = describe(["CCO", "OCC", "C(", None, "[Na+].[Cl-]", "[U]"], True, True)
    assert rows.shape == (6, NUM_DESCRIPTORS + FINGERPRINT_BITS)
    np.testing.assert_allclose(rows[0], rows[1], atol=1e-6)
    assert np.isfinite(rows).all(1).tolist() == [True, True, False, False, True, True]
    log_p = Crippen.MolLogP(Chem.MolFromSmiles("CCO"))
    assert 10 * np.sinh(rows[0, 0]) == pytest.approx(log_p, abs=1e-5)
    assert np.expm1(rows[0, NUM_DESCRIPTORS:]).sum() == pytest.approx(6)  # 3 atoms, at 2 radii


@pytest.mark.parametrize(
    ("settings", "width"),
    [
        ({"defaults": "plain"}, 0),
        ({"defaults": "plain", "fingerprints": True}, FINGERPRINT_BITS),
        ({"descriptors": True, "fingerprints": False, "feature": "size"}, NUM_DESCRIPTORS + 1),
    ],
)
def test_the_added_inputs_are_options(settings, width):
    table = samples.molecules()
    table[0, "smiles"] = "C("
    numbers = samples.prepared(table, target="active", **settings).tensors.graphs.numbers
    assert numbers.shape == (120, width)
    assert numbers.isfinite().all()


def test_descriptors_need_smiles(tmp_path):
    data = samples.write_zip(tmp_path / "t.zip", samples.tu_files())
    with pytest.raises(InputError, match="need SMILES"):
        samples.prepared(data, descriptors=True)


def test_inputs_can_be_left_out(tmp_path):
    data = samples.write_zip(tmp_path / "t.zip", samples.tu_files())
    options = {"edge_features": False, "node_attributes": False, "split": "stratified"}
    tensors = samples.prepared(data, **options).tensors
    assert (tensors.edge_attr, tensors.nodes.numbers.shape[1]) == (None, 0)
    tensors = samples.prepared(data, derive="constant", log_degree=False, **options).tensors
    assert tensors.nodes.numbers.tolist() == [[1.0]] * 36
