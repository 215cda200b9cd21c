from json import dumps
from typing import Any

import deepergnn as dg
from deepergnn.cli.flags import Switch, print_scores, with_flags
from deepergnn.settings import Files


@with_flags(files=Files)
def evaluate(
    run: str, data: str, /, *, json: Switch = False, device: str = "auto", **files: Any
) -> None:
    """Score a run: on its own split if DATA is what it trained on, otherwise on all of DATA.

    Args:
        run: The run folder.
        data: Labelled data.
        json: Print one JSON object, with every metric that suits the task.
        device: auto, cpu, cuda, cuda:N or mps.
    """
    scores = dg.load(run, device).evaluate(data, **files)
    if json:
        print(dumps(scores, indent=2))
    else:
        print_scores(scores)
