"""A model of speed, learned from the search's own trials, that picks the children worth measuring."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from polyevo.polyhedral.space import Space
from polyevo.tuner.trials import Trial, Values

LEAST_TRIALS = 12  # to learn anything from

_MODELS = 3
_RECENT_TRIALS = 1000  # so that training stays quick in a long search
_ROUNDS = 40
_PARAMETERS = {
    "objective": "regression",
    "learning_rate": 0.15,
    "num_leaves": 10,
    "min_data_in_leaf": 3,
    "min_data_in_bin": 1,
    "feature_fraction_bynode": 0.4,
    "feature_pre_filter": False,
    "force_col_wise": True,
    "deterministic": True,
    "num_threads": 1,  # a pool of threads would go on spinning against the timing
    "verbosity": -1,
}
_LIKENESS_PENALTY = 0.05  # in shares of the best speed


class CostModel:
    """Gradient-boosted trees over the genes and the optimizer's features. They predict the share of the best speed."""

    def __init__(self, space: Space) -> None:
        self._space = space
        self._rows: dict[frozenset[object], list[float]] = {}

    def pick(
        self, trials: Sequence[Trial], children: Sequence[Values], count: int, seed: int
    ) -> list[tuple[Values, float]]:
        """The most promising children, each with its predicted seconds.

        Several models, each trained on its own resample, pick in turn: where they disagree, the search explores.
        """
        best = min((trial for trial in trials if trial.seconds), key=lambda trial: trial.seconds or 0)
        assert best.seconds is not None
        trials = trials[-_RECENT_TRIALS:]
        self._rows = {
            (key := frozenset(t.options.items())): self._rows.get(key) or self._row(t.options) for t in trials
        }
        known = np.array([self._rows[frozenset(trial.options.items())] for trial in trials])
        speeds = np.array([best.seconds / trial.seconds if trial.seconds else 0.0 for trial in trials])
        unknown = np.array([self._row(child) for child in children])
        rng = np.random.default_rng(seed)
        predictions = np.array([_predict(known, speeds, unknown, rng) for _ in range(_MODELS)])

        # Children that make the same changes to the best would teach the same lesson.
        changes = [child.items() - best.options.items() for child in children]
        penalties = np.zeros(len(children))
        picked = []
        for turn in range(min(count, len(children))):
            choice = int(np.argmax(predictions[turn % _MODELS] - penalties))
            picked.append((children[choice], best.seconds / max(float(predictions[:, choice].mean()), 0.01)))
            likeness = [len(own & changes[choice]) / max(len(own | changes[choice]), 1) for own in changes]
            penalties += _LIKENESS_PENALTY * np.array(likeness)
            penalties[choice] = np.inf
        return picked

    def _row(self, values: Values) -> list[float]:
        places = (
            gene.choices.index(values[name]) if values.get(name) in gene.choices else np.nan
            for name, gene in self._space.genes.items()
        )
        return [*self._space.features(values), *places]


def _predict(
    known: NDArray[Any], speeds: NDArray[Any], unknown: NDArray[Any], rng: np.random.Generator
) -> NDArray[Any]:
    import lightgbm  # slow to import, and a short search never needs it

    parameters = {**_PARAMETERS, "seed": int(rng.integers(2**31))}
    # A resample, since LightGBM fails on uneven weights in leaves this small. The order of slow trials hardly matters.
    weights = 0.25 + speeds
    rows = rng.choice(len(speeds), 2 * len(speeds), p=weights / weights.sum())
    model = lightgbm.train(parameters, lightgbm.Dataset(known[rows], speeds[rows], params=parameters), _ROUNDS)
    return np.asarray(model.predict(unknown, num_threads=1))
