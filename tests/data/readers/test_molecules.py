import numpy as np
import polars as pl
import pytest
from ogb.utils.mol import smiles2graph
from rdkit import Chem

from deepergnn.data import featurising
from deepergnn.data.chemistry import featurise
from deepergnn.errors import InputError
from tests import samples
from tests.samples import prepared, read, write

UNUSUAL = [
    "O", "[Na+].[Cl-]", "*C", "[CH3]", "C/C=C/C", "C/C=C\\C", "N[C@@H](C)C(=O)O", "[2H]O[H]",
    "F[S](F)(F)(F)(F)F", "[Fe+6]", "N->[Pt](Cl)Cl", "Cl[Pt@SP1](Cl)(N)N", "[Og]", "C#N",
]  # fmt: skip


def assert_equals_ogb(smiles):
    for text in smiles:
        ours, theirs = featurise([text], "smiles", identify=False), smiles2graph(text)
        np.testing.assert_array_equal(ours.atoms, theirs["node_feat"])
        np.testing.assert_array_equal(ours.bonds[:, :2].T, theirs["edge_index"][:, ::2])
        np.testing.assert_array_equal(ours.bonds[:, 2:], theirs["edge_feat"][::2])


def test_features_equal_ogbs_on_unusual_molecules():
    assert_equals_ogb(UNUSUAL)


def test_features_equal_ogbs_on_real_molecules(real_data):
    smiles = pl.read_csv(real_data / "molecules/HIV.csv.gz")["smiles"][::40]
    assert_equals_ogb([text for text in smiles if Chem.MolFromSmiles(text)])


def test_workers_and_the_cache_give_what_one_process_does(tmp_path, monkeypatch):
    smiles = [*samples.molecules()["smiles"], "C1CC(", None] * 9
    expected = featurise(smiles, "smiles", identify=True)

    def check():
        found = featurising.featurise_all(smiles, "smiles", identify=True)
        assert found.texts == expected.texts
        for ours, theirs in zip(found[:3], expected[:3], strict=True):
            np.testing.assert_array_equal(ours, theirs)

    monkeypatch.setenv("DEEPERGNN_CACHE", str(tmp_path))
    monkeypatch.setattr(featurising, "PARALLEL_FROM", 1)
    check()
    [entry] = (tmp_path / "molecules").iterdir()
    entry.write_bytes(entry.read_bytes()[:100])
    check()  # A damaged entry is made again,
    monkeypatch.setattr(featurising, "_compute", None)
    check()  # and then used.


@pytest.mark.parametrize(
    ("cell", "reason"),
    [
        ("C1CC(", "does not parse"),
        ("CC O", "does not parse"),
        ("CCé", "does not parse"),
        ("", "is empty"),
        ("CN(C)(C)(C)C", "valence"),
        ("C" * 5001, "5,001 atoms"),
        ("C" * 30_000, "over the limit"),
    ],
    ids=lambda value: value[:12],
)
def test_an_unreadable_molecule_is_skipped_and_the_split_stays_aligned(
    tmp_path, caplog, cell, reason
):
    frame = samples.molecules().with_columns(split=pl.Series(["train", "valid", "test"] * 40))
    frame[3, "smiles"] = cell
    data = prepared(write(tmp_path / "m.csv", frame), target="size")
    assert "row 5: " in caplog.text
    assert reason in caplog.text
    assert data.split.train.tolist() == [i for i in range(0, 120, 3) if i != 3]
    assert data.split.test.tolist() == list(range(2, 120, 3))
    assert data.labels[4, 0] == frame["size"][4]


@pytest.mark.parametrize(("file", "count"), [("BBBP.csv", 11), ("tox21.csv.gz", 8)])
def test_molecules_that_rdkit_now_refuses_are_counted(real_data, file, count):
    assert read(real_data / "molecules" / file).problems.count() == count


def test_only_columns_that_are_named_become_features(real_data):
    path = real_data / "molecules/bace.csv.gz"
    assert prepared(path, target="Class", defaults="plain").tensors.graphs.numbers.shape == (
        1513,
        0,
    )
    assert prepared(path, target="Class", feature=["MW", "PSA"]).encoding.graphs.numeric == [
        "MW",
        "PSA",
    ]


def test_a_target_is_asked_for_unless_it_is_obvious():
    with pytest.raises(InputError, match=r"--target.*'active', 'size'"):
        prepared(samples.molecules())
    assert [column.name for column in read(samples.molecules().drop("active")).labels] == ["size"]


def test_a_molecule_in_two_parts_is_counted(caplog):
    frame = samples.molecules().with_columns(split=pl.Series(["train", "valid", "test"] * 40))
    frame[1, "smiles"], frame[5, "smiles"] = "c1ccccc1C", "C(O)CCc1ccccc1"
    prepared(frame, target="size")
    assert "2 molecule(s) appear in more than one part" in caplog.text


@pytest.mark.parametrize(
    ("name", "written"),
    [
        ("m.csv", "mol,y\nCCO,1.5\nc1ccccc1,2.5\n"),
        ("m.csv", "Canonical SMILES\nCCO\nc1ccccc1\n"),
        ("m.txt", "CCO\nc1ccccc1\n"),
        ("m.csv", "ethanol,CCO\nbenzene,c1ccccc1\n"),
        ("m.smi", "CCO ethyl alcohol\nc1ccccc1\tbenzene\n"),
        ("m.smi", "CCO\nc1ccccc1\n"),
    ],
)
def test_smiles_are_found_under_any_heading_or_none(tmp_path, name, written):
    assert read(write(tmp_path / name, written)).node_counts.tolist() == [3, 6]


def test_two_columns_of_smiles_need_a_choice():
    frame = pl.DataFrame({"solute_smiles": ["CCO"], "solvent_smiles": ["O"]})
    with pytest.raises(InputError, match="--smiles"):
        read(frame)
    assert read(frame, smiles="solvent_smiles").num_nodes == 1


def test_an_sd_file_gives_the_graphs_and_labels_of_the_table(tmp_path):
    frame = samples.molecules()
    records = [
        f"{name}{Chem.MolToMolBlock(Chem.MolFromSmiles(smiles))}> <size> (1)\n{size}\n\n$$$$\n"
        for name, smiles, _, size in frame.rows()
    ]
    broken = "bad\n\n\nnonsense\nM  END\n> <size>\n1\n\n$$$$\n"
    path = write(tmp_path / "m.sdf.gz", "".join([*records, broken]).replace("\n", "\r\n"))
    ours, theirs = prepared(path, target="size"), prepared(frame, target="size")
    assert ours.tensors.nodes.codes.equal(theirs.tensors.nodes.codes)
    np.testing.assert_array_equal(ours.labels[:-1], theirs.labels)
    assert ours.dataset.ids["name"].to_list() == [*frame["name"], "bad"]
    assert ours.dataset.readable().tolist() == [True] * 120 + [False]


@pytest.mark.parametrize("legacy", [True, False])
def test_double_bonds_keep_ogbs_codes_whatever_rdkit_prefers(legacy):
    Chem.SetUseLegacyStereoPerception(legacy)
    try:
        bonds = featurise(["C/C=C/C", "C/C=C\\C", "CC=CC"], "smiles", identify=False).bonds
        assert Chem.GetUseLegacyStereoPerception() == legacy
    finally:
        Chem.SetUseLegacyStereoPerception(True)
    assert bonds[1::3, 3].tolist() == [2, 1, 0]


def test_an_open_double_bond_is_the_same_in_an_sd_file():
    block = Chem.MolToMolBlock(Chem.MolFromSmiles("CC=CC"))
    assert featurise([block], "molblock", identify=False).bonds[:, 3].tolist() == [0, 0, 0]
