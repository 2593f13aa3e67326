"""The search behind each default: a few candidates a method, on validation data alone."""

from dataclasses import replace
from functools import cache
from itertools import product
from typing import Any

import pandas as pd

from nbhelpers import checks
from nbhelpers.comparison import compare
from nbhelpers.data.overlay import overlay_task
from nbhelpers.data.task import Task
from nbhelpers.jobs import Job
from nbhelpers.methods import method_class

SEEDS = (101, 102)  # apart from the seeds that are reported
MIN_ALIGNED = 75  # a default must still be a usable classifier

# Both sieves choose from the same depths and schedules.
_SIEVES: list[dict[str, Any]] = [
    {"forget_every": 1, "forget_lr": 0.008, "lr": 1e-3, "sieve_momentum": 0},
    {"forget_every": 1, "forget_lr": 0.01, "lr": 2e-3, "sieve_momentum": 0},
    {"forget_every": 1, "forget_lr": 0.02, "lr": 1e-3, "sieve_momentum": 0},
    {"forget_every": 1, "forget_lr": 0.01, "lr": 1e-3, "sieve_momentum": 0},
    {"forget_every": 1, "forget_lr": 0.02, "lr": 2e-3, "sieve_momentum": 0},
    {"forget_every": 2, "forget_lr": 0.03, "lr": 1e-3, "sieve_momentum": 0},
    {"forget_every": 1, "forget_lr": 0.005, "lr": 5e-4, "sieve_momentum": 0},
    {"forget_every": 3, "forget_lr": 0.02, "lr": 1e-3, "sieve_momentum": 0.9},
]


def _sieves(option: str, values: list[Any]) -> list[dict[str, Any]]:
    return [shared | {option: value} for shared, value in zip(_SIEVES, values, strict=True)]


def _grid(**values: list[Any]) -> list[dict[str, Any]]:
    return [dict(zip(values, chosen, strict=True)) for chosen in product(*values.values())]


CANDIDATES = {
    "weighted_sieve": _sieves("sieved_blocks", [3, 3, 2, 2, 2, 2, 2, 3]),
    "feature_sieve": _sieves("head_after", [3, 3, 2, 2, 2, 2, 2, 3]),
    "correlation": _grid(penalised_blocks=[range(1, n + 1) for n in (2, 3, 4, 5)], lr=[1e-3, 5e-4]),
    "ssa": _grid(pretrain_epochs=[2, 4], pretrain_lr=[3e-3, 1e-2], lr=[1e-3, 5e-4]),
    "early_stopped": _grid(batch_size=[32, 64, 128, 256], lr=[1e-3, 5e-4]),
    "random_encoder": _grid(epochs=[4, 8], lr=[3e-4, 1e-3, 3e-3, 1e-2]),
    # These get less than the controls' budget, which can only count against them.
    "combined": _grid(epochs=[8, 12], lr=[3e-3, 1e-2]),
    "spectral_decoupling": _grid(logit_penalty=[0.1, 10], lr=[1e-4, 1e-3]),
    "independence": _grid(information_weight=[60, 120], lr=[1e-3, 3e-3, 1e-2]),
    "last_layer": _grid(ridge=[0.001, 0.01], epochs=[2, 4]),
    "jtt": _grid(upweight=[20, 100], epochs=[1, 2]),
    "group_dro": _grid(group_lr=[0.01, 0.1], epochs=[1, 2]),
}
CONFLICTING_SHARE = {"jtt": 0.05, "group_dro": 0.05}  # they cannot train without any


def tuning_jobs(methods: list[str]) -> list[Job]:
    """Each candidate and seed on the two-image task, whose test split is removed."""

    @cache
    def task(seed: int, share: float) -> Task:
        return replace(overlay_task(data="full", seed=seed, conflicting_share=share), test=None)

    return [
        Job(task(seed, CONFLICTING_SHARE.get(name, 0)), method_class(name)(**options), seed)
        for name in methods
        for options in CANDIDATES[checks.choice("method to tune", name, CANDIDATES)]
        for seed in SEEDS
    ]


def winners(runs: pd.DataFrame) -> pd.DataFrame:
    """Each method's best candidate, among those that keep `MIN_ALIGNED` on every seed."""
    lowest = runs.groupby(["method", "settings"])["val_aligned"].transform("min")
    return compare(runs[lowest >= MIN_ALIGNED])
