"""What `tune` searches, and Optuna's part: proposing trials, and stopping hopeless ones."""

from typing import Any

from deepergnn.data.dataset import Dataset
from deepergnn.errors import InputError
from deepergnn.settings import Config
from deepergnn.tasks.architecture import foreign_settings
from deepergnn.tasks.metrics import direction

# Its settings, state, best validation score after each epoch and in all, recipe and problem.
Trial = dict[str, Any]
_RANDOM_TRIALS, _TRIALS_BEFORE_PRUNING = 8, 4


def _import_optuna() -> Any:
    try:
        import optuna
    except ImportError:
        raise InputError("tune needs Optuna: pip install optuna") from None
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    return optuna


class Search:
    """`config` has its defaults filled in. The settings in `fixed` are not searched."""

    def __init__(self, config: Config, dataset: Dataset, fixed: set[str]) -> None:
        self._optuna, self._config, self.metric = _import_optuna(), config, str(config.metric)
        closed = fixed | foreign_settings(config.conv)
        space = _space(self._optuna.distributions, dataset)
        self.space = {name: values for name, values in space.items() if name not in closed}
        if not self.space:
            raise InputError("The flags fix every setting that tune searches. Leave some out.")
        self._asked: Any = None

    def propose(self, ended: list[Trial]) -> Trial:
        """The first trial changes nothing, so the result is no worse than where it began."""
        optuna, states = self._optuna, self._optuna.trial.TrialState
        study = optuna.create_study(
            direction="maximize" if direction(self.metric) > 0 else "minimize",
            sampler=optuna.samplers.TPESampler(
                n_startup_trials=_RANDOM_TRIALS,
                seed=(1000 * self._config.seed + len(ended)) % 2**32,
            ),
            pruner=optuna.pruners.MedianPruner(
                _TRIALS_BEFORE_PRUNING, (self._config.epochs or 0) // 4
            ),
        )
        for trial in (trial for trial in ended if trial["state"] != "failed"):
            study.add_trial(
                optuna.trial.create_trial(
                    state=states[trial["state"].upper()],
                    value=trial["valid"],
                    params=trial["settings"],
                    distributions={name: self.space[name] for name in trial["settings"]},
                    intermediate_values=dict(enumerate(trial["curve"], 1)),
                )
            )
        self._asked = study.ask(self.space if ended else {})
        blank = dict.fromkeys(("valid", "recipe", "problem"))
        return {"settings": self._asked.params, "state": "complete", "curve": [], **blank}

    def is_hopeless(self, trial: Trial) -> bool:
        """Whether the last proposal is behind the median of the others at this epoch."""
        self._asked.report(trial["curve"][-1], len(trial["curve"]))
        return bool(self._asked.should_prune())


def _space(distributions: Any, dataset: Dataset) -> dict[str, Any]:
    choices: dict[str, list[Any]] = {
        "layers": [1, 2, 3, 5] if dataset.task == "link" else [2, 3, 5, 7, 14],
        "hidden": [32, 64, 128],
        "norm": ["batch", "layer", "graph"],
        "aggr": ["softmax", "softmax_sum", "mean", "max", "sum"],
        "update": ["add", "concat"],
        "mlp_layers": [1, 2],
        "weight_decay": [0.0, 1e-5, 1e-4, 1e-3],
        "input_dropout": [0.0, 0.2, 0.5],
    }
    if dataset.task == "graph":
        choices["pool"] = ["mean", "sum", "max"]
    if dataset.smiles is not None:
        choices |= {"descriptors": [False, True], "fingerprints": [False, True]}
    return {name: distributions.CategoricalDistribution(own) for name, own in choices.items()} | {
        "dropout": distributions.FloatDistribution(0.0, 0.7),
        "lr": distributions.FloatDistribution(3e-4, 2e-2, log=True),
    }
