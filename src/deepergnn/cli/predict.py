from typing import Any

import deepergnn as dg
from deepergnn.cli.flags import with_flags
from deepergnn.settings import Files


@with_flags(files=Files)
def predict(
    run: str,
    data: str,
    /,
    *,
    out: str | None = None,
    top: int | None = None,
    node: list[str] | None = None,
    batch_size: int | None = None,
    device: str = "auto",
    **files: Any,
) -> None:
    """Write a prediction for each row of DATA.

    Args:
        run: The run folder.
        data: Molecules, a node table, or pairs of nodes. With --top, a graph.
        out: A .csv, .tsv, .csv.gz or .parquet file; by default, CSV on standard output.
        top: For a link model: list this many new links for each node.
        node: List the links of only this node; repeat it for more.
        batch_size: A smaller one takes less memory. It does not change the result.
        device: auto, cpu, cuda, cuda:N or mps.
    """
    model = dg.load(run, device)
    model.predict_to(out, data, top=top, node=node or (), batch_size=batch_size, **files)
