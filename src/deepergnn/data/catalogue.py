"""Public data sets by name: where each is, and what its own files do not say."""

import re
from typing import Literal, NamedTuple

_OGB = "https://snap.stanford.edu/ogb/data"
_TU = "https://www.chrsmrrs.com/graphkerneldatasets"
_FOLDERS = {
    "ogbn": "nodeproppred",
    "ogbl": "linkproppred",
    "ogbg": "graphproppred",
}


class Benchmark(NamedTuple):
    """`archive` is the published zip's name, which is also that of the folder inside it."""

    archive: str
    metric: str

    @property
    def target_type(self) -> Literal["class", "number"]:
        return "number" if self.metric == "rmse" else "class"


OGB = {
    "ogbn-arxiv": Benchmark("arxiv", "accuracy"),
    "ogbn-products": Benchmark("products", "accuracy"),
    "ogbn-proteins": Benchmark("proteins", "rocauc"),
    "ogbn-papers100M": Benchmark("papers100M-bin", "accuracy"),
    "ogbg-molbace": Benchmark("bace", "rocauc"),
    "ogbg-molbbbp": Benchmark("bbbp", "rocauc"),
    "ogbg-molchembl": Benchmark("chembl", "rocauc"),
    "ogbg-molclintox": Benchmark("clintox", "rocauc"),
    "ogbg-molesol": Benchmark("esol", "rmse"),
    "ogbg-molfreesolv": Benchmark("freesolv", "rmse"),
    "ogbg-molhiv": Benchmark("hiv", "rocauc"),
    "ogbg-mollipo": Benchmark("lipophilicity", "rmse"),
    "ogbg-molmuv": Benchmark("muv", "ap"),
    "ogbg-molpcba": Benchmark("pcba", "ap"),
    "ogbg-molsider": Benchmark("sider", "rocauc"),
    "ogbg-moltox21": Benchmark("tox21", "rocauc"),
    "ogbg-moltoxcast": Benchmark("toxcast", "rocauc"),
    "ogbg-ppa": Benchmark("ogbg_ppi_medium", "accuracy"),
    "ogbl-citation2": Benchmark("citation-v2", "mrr"),
    "ogbl-collab": Benchmark("collab", "hits@50"),
    "ogbl-ddi": Benchmark("ddi", "hits@20"),
    "ogbl-ppa": Benchmark("ppassoc", "hits@100"),
    "ogbl-vessel": Benchmark("vessel", "rocauc"),
}
TU = (
    "COLLAB", "DD", "ENZYMES", "IMDB-BINARY", "IMDB-MULTI", "MUTAG", "Mutagenicity", "NCI1",
    "NCI109", "PROTEINS", "PTC_FM", "PTC_FR", "PTC_MM", "PTC_MR", "REDDIT-BINARY",
    "REDDIT-MULTI-5K", "REDDIT-MULTI-12K",
)  # fmt: skip


def ogb_name(folder: str) -> str | None:
    """The data set in a folder named as the ogb package or the published zip names it."""
    for name, benchmark in OGB.items():
        if folder.lower().replace("_", "-") == name.lower() or folder == benchmark.archive:
            return name
    return None


def public_address(name: str) -> tuple[str, str] | None:
    """The proper name and the address of a public data set. `tu:NAME` names any of TU's."""
    if name.lower().startswith("ogb") and (known := ogb_name(name)):
        folder = _FOLDERS[known[:4]] + ("/csv_mol_download" if "-mol" in known else "")
        return known, f"{_OGB}/{folder}/{OGB[known].archive}.zip"
    if name in TU or re.fullmatch(r"tu:\w[\w-]*", name, re.ASCII):
        name = name.removeprefix("tu:")
        return name, f"{_TU}/{name}.zip"
    return None
