from typing import Any

import deepergnn as dg
from deepergnn.cli.flags import with_flags
from deepergnn.settings import Files


@with_flags(files=Files)
def embed(
    run: str, data: str, /, *, out: str | None = None, device: str = "auto", **files: Any
) -> None:
    """Write the model's vector for each molecule, graph or node of DATA.

    Args:
        run: The run folder.
        data: Data in the form that the run was trained on; it needs no labels.
        out: A .csv, .tsv, .csv.gz or .parquet file; by default, CSV on standard output.
        device: auto, cpu, cuda, cuda:N or mps.
    """
    dg.load(run, device).embed_to(out, data, **files)
