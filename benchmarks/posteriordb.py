"""Read data and reference draws from the posteriordb folder that `POSTERIORDB` names."""

import json
import os
import re
import zipfile
from collections import defaultdict
from pathlib import Path

import numpy as np

from benchmarks.simulated import SIMULATED


def _folder():
    root = Path(os.environ["POSTERIORDB"])
    return root / "posterior_database" if (root / "posterior_database").is_dir() else root


def _unzipped(path):
    with zipfile.ZipFile(path) as archive:
        return json.loads(archive.read(archive.namelist()[0]))


def _entry(posterior):
    return json.loads((_folder() / "posteriors" / f"{posterior}.json").read_text())


def data(posterior):
    """The posterior's data: numbers and arrays by field. Indices count from 1."""
    if posterior in SIMULATED:
        return SIMULATED[posterior]()
    fields = _unzipped(_folder() / "data/data" / f"{_entry(posterior)['data_name']}.json.zip")
    return {name: np.array(v) if isinstance(v, list) else v for name, v in fields.items()}


def reference_draws(posterior):
    """Draws by variable, shaped (chain, draw, ...), or None if the posterior has none."""
    if posterior in SIMULATED:
        return None
    name = _entry(posterior)["reference_posterior_name"]
    path = _folder() / "reference_posteriors/draws/draws" / f"{name}.json.zip"
    if name is None or not path.exists():  # A copy of posteriordb may hold only some.
        return None
    chains = _unzipped(path)
    columns = defaultdict(list)
    for key in chains[0]:
        columns[re.sub(r"\[.*", "", key)].append((key, np.array([chain[key] for chain in chains])))
    return {
        variable: np.stack([draws for _, draws in parts], -1) if "[" in parts[0][0] else parts[0][1]
        for variable, parts in columns.items()
    }
