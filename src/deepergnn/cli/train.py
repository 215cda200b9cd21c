from typing import Any

import deepergnn as dg
from deepergnn.cli.flags import Switch, print_scores, with_training_flags
from deepergnn.terminal import is_follower


@with_training_flags
def train(
    data: str | None = None,
    /,
    *,
    out: str,
    recipe: str | None = None,
    resume: Switch = False,
    overwrite: Switch = False,
    **settings: Any,
) -> None:
    """Train a model, and write a run folder with its weights, scores and report.

    Molecules: train molecules.csv --target activity --out runs/a

    Nodes: train nodes.csv --edges edges.csv --out runs/b

    New links: train edges.txt --out runs/c

    A setting with no default shown is chosen from the data, and RUN/config.toml records it.

    Args:
        data: A file, a folder, or a public data set's name.
        out: The run folder.
        recipe: A name from `deepergnn recipes`, or a file such as RUN/config.toml. Flags beat it.
        resume: Go on from the last finished epoch.
        overwrite: Replace the run that the folder holds.
    """
    run = dg.train(data, out=out, recipe=recipe, resume=resume, overwrite=overwrite, **settings)
    if is_follower():
        return
    print_scores(run.metrics)
    print(f"best epoch {run.metrics['best_epoch']}; report: {run.path / 'report.html'}")
