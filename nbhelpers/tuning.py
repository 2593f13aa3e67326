"""The search behind each default: six candidates a method, on validation data alone."""

from dataclasses import replace
from itertools import product
from typing import Any

import pandas as pd

from nbhelpers import checks
from nbhelpers.data.overlay import overlay_task
from nbhelpers.jobs import Job
from nbhelpers.methods import method_class
from nbhelpers.records import code_version, read_table, write_table
from nbhelpers.sweeps import run_jobs
from nbhelpers.workers import Workers

SEEDS = (101, 102)  # apart from the seeds that are reported

# Both sieves choose from the same heads and schedules.
_SIEVES: list[dict[str, Any]] = [
    {"head": "conv", "forget_every": 1, "forget_lr": 0.01, "lr": 1e-3},
    {"head": "conv", "forget_every": 3, "forget_lr": 0.03, "lr": 5e-4},
    {"head": "conv", "forget_every": 3, "forget_lr": 0.06, "lr": 5e-4},
    {"head": "pooled", "forget_every": 2, "forget_lr": 0.02, "lr": 5e-4},
    {"head": "pooled", "forget_every": 3, "forget_lr": 0.03, "lr": 1e-3},
    {"head": "pooled", "forget_every": 3, "forget_lr": 0.06, "lr": 5e-4},
]


def _sieves(option: str, values: list[Any]) -> list[dict[str, Any]]:
    return [shared | {option: value} for shared, value in zip(_SIEVES, values, strict=True)]


def _grid(**values: list[Any]) -> list[dict[str, Any]]:
    return [dict(zip(values, chosen, strict=True)) for chosen in product(*values.values())]


CANDIDATES = {
    "weighted_sieve": _sieves("decay", [1, 0.8, 0.5, 0.8, 0.8, 0.5]),
    "feature_sieve": _sieves("head_after", [3, 3, 3, 3, 3, 2]),
    "correlation": _grid(penalised_blocks=[[1, 2], [1, 2, 3], [1, 2, 3, 4]], lr=[1e-3, 5e-4]),
    "ssa": _grid(encoder_blocks=[4, 5], pretrain_epochs=[2, 4, 6]),
    "early_stopped": _grid(batch_size=[64, 128, 256], lr=[1e-3, 5e-4]),
    "random_encoder": _grid(epochs=[4, 8], lr=[1e-3, 3e-3, 1e-2]),
}


def tune(methods: list[str], data: str = "full") -> pd.DataFrame:
    """One row for each candidate and seed on the two-image task, whose test split is removed."""
    candidates = [
        method_class(name)(**options)
        for name in methods
        for options in CANDIDATES[checks.choice("method to tune", name, CANDIDATES)]
    ]
    tasks = {seed: replace(overlay_task(data=data, seed=seed), test=None) for seed in SEEDS}
    jobs = [Job(tasks[seed], method, seed) for method, seed in product(candidates, SEEDS)]
    return run_jobs(jobs, Workers()).runs


def record_tuning(methods: list[str]) -> pd.DataFrame:
    code = code_version()
    runs = tune(methods).drop(columns=["from_store", "seconds"], errors="ignore").assign(code=code)
    old = read_table("tuning")
    kept = old[~old["method"].isin(methods)] if len(old) else old
    write_table("tuning", pd.concat([kept, runs]) if len(kept) else runs)
    return runs
