from typing import Any

import deepergnn as dg
from deepergnn.cli.flags import with_training_flags


@with_training_flags
def tune(
    data: str | None = None,
    /,
    *,
    out: str,
    recipe: str | None = None,
    trials: int = 30,
    **settings: Any,
) -> None:
    """Search for the settings with the best validation score, and write them as a recipe.

    The flags that you give stay fixed. Run the command again to go on.

    Args:
        data: A file, a folder, or a public data set's name.
        out: The search's folder.
        recipe: The settings of the first trial, and of all that is not searched.
        trials: How many trials to end with.
    """
    path = dg.tune(data, out=out, recipe=recipe, trials=trials, **settings)
    print(path.read_text("utf-8").partition("\n")[0].lstrip("# "))
    print(f"next: deepergnn train --recipe {path} --out RUN")
