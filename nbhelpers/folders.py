"""Where things are kept."""

import os
from pathlib import Path

_PACKAGE = Path(__file__).parent
# A wheel carries data/ and notebooks/ inside the package; a checkout has them beside it.
_BUNDLED = _PACKAGE / "bundled" if (_PACKAGE / "bundled").is_dir() else _PACKAGE.parent
SAMPLE = _BUNDLED / "data" / "sample"
RESULTS = _BUNDLED / "data" / "results"
NOTEBOOKS = _BUNDLED / "notebooks"


def source_data() -> Path:
    return _user_folder("NBHELPERS_DATA", "data")


def finished_runs() -> Path:
    return _user_folder("NBHELPERS_CACHE", "runs")


def _user_folder(variable: str, default_name: str) -> Path:
    if named := os.environ.get(variable):
        return Path(named).expanduser().absolute()
    from platformdirs import user_cache_path

    return user_cache_path("nbhelpers") / default_name
