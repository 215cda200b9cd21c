from deepergnn.cli.flags import print_scores
from deepergnn.terminal import is_follower


def demo(*, out: str | None = None, epochs: int = 60) -> None:
    """Train a 14-layer model on measured activities that come with RDKit. Needs no network.

    Args:
        out: The run folder; by default the first free runs/demo-N.
        epochs: The passes over the training rows.
    """
    from deepergnn.runs.demo import run_demo

    run, table = run_demo(out, epochs)
    if is_follower():
        return
    print_scores(run.metrics)
    print(f"report: {run.path / 'report.html'}")
    print(f"next:   deepergnn predict {run.path} {table} --out predictions.csv")
