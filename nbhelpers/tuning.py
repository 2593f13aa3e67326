"""The search behind each default: eight candidates a method, on validation data alone."""

from dataclasses import replace
from itertools import product
from typing import Any

import pandas as pd

from nbhelpers import checks
from nbhelpers.comparison import compare
from nbhelpers.data.overlay import overlay_task
from nbhelpers.jobs import Job
from nbhelpers.methods import method_class
from nbhelpers.records import code_version, read_table, write_table
from nbhelpers.sweeps import run_jobs
from nbhelpers.workers import Workers

SEEDS = (101, 102)  # apart from the seeds that are reported
MIN_ALIGNED = 75  # a default must still be a usable classifier

# Both sieves choose from the same heads and schedules.
_SIEVES: list[dict[str, Any]] = [
    {"head": "conv", "forget_every": 1, "forget_lr": 0.01, "lr": 1e-3},
    {"head": "conv", "forget_every": 3, "forget_lr": 0.03, "lr": 5e-4},
    {"head": "conv", "forget_every": 3, "forget_lr": 0.06, "lr": 5e-4},
    {"head": "pooled", "forget_every": 2, "forget_lr": 0.02, "lr": 5e-4},
    {"head": "pooled", "forget_every": 3, "forget_lr": 0.03, "lr": 1e-3},
    {"head": "pooled", "forget_every": 3, "forget_lr": 0.06, "lr": 5e-4},
    {"head": "conv", "forget_every": 3, "forget_lr": 0.02, "lr": 1e-3},
    {"head": "conv", "forget_every": 2, "forget_lr": 0.06, "lr": 5e-4},
]


def _sieves(option: str, values: list[Any]) -> list[dict[str, Any]]:
    return [shared | {option: value} for shared, value in zip(_SIEVES, values, strict=True)]


def _grid(**values: list[Any]) -> list[dict[str, Any]]:
    return [dict(zip(values, chosen, strict=True)) for chosen in product(*values.values())]


CANDIDATES = {
    "weighted_sieve": _sieves("decay", [1, 0.8, 0.5, 0.8, 0.8, 0.5, 1, 0.5]),
    "feature_sieve": _sieves("head_after", [3, 3, 3, 3, 3, 2, 3, 2]),
    "correlation": _grid(penalised_blocks=[range(1, n + 1) for n in (2, 3, 4, 5)], lr=[1e-3, 5e-4]),
    "ssa": _grid(pretrain_epochs=[2, 4], pretrain_lr=[3e-3, 1e-2], lr=[1e-3, 5e-4]),
    "early_stopped": _grid(batch_size=[32, 64, 128, 256], lr=[1e-3, 5e-4]),
    "random_encoder": _grid(epochs=[4, 8], lr=[3e-4, 1e-3, 3e-3, 1e-2]),
}


def tune(methods: list[str], record: bool = False) -> pd.DataFrame:
    """One row for each candidate and seed on the two-image task, whose test split is removed.

    With `record`, only the runs that tuning.csv lacks are trained, and are added to it.
    """
    candidates = [
        method_class(name)(**options)
        for name in methods
        for options in CANDIDATES[checks.choice("method to tune", name, CANDIDATES)]
    ]
    code = code_version() if record else None
    tasks = {seed: replace(overlay_task(data="full", seed=seed), test=None) for seed in SEEDS}
    jobs = [Job(tasks[seed], method, seed) for method, seed in product(candidates, SEEDS)]
    if not record:
        return run_jobs(jobs, Workers()).runs
    table = read_table("tuning")
    for _, outcome in Workers().run([job for job in jobs if job.name not in set(table["run"])]):
        row = pd.DataFrame(outcome["runs"]).drop(columns=["from_store", "seconds"], errors="ignore")
        table = pd.concat([table, row.assign(code=code)], ignore_index=True)
        write_table("tuning", table)
    return table[table["method"].isin(methods)]


def winners(runs: pd.DataFrame) -> pd.DataFrame:
    """Each method's best candidate, among those that keep `MIN_ALIGNED` on every seed."""
    lowest = runs.groupby(["method", "settings"])["val_aligned"].transform("min")
    return compare(runs[lowest >= MIN_ALIGNED])
