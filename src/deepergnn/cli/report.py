import deepergnn as dg


def report(*runs: str, out: str | None = None) -> None:
    """Write a run's report again, or a page that compares several runs.

    Args:
        runs: Run folders.
        out: The page; by default RUN/report.html, or comparison.html for several.
    """
    print(dg.report(*runs, out=out))
