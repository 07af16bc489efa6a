import os

import pytest

# Thousands of random graphs would push the kernels of real models out of the cache.
os.environ.setdefault("CREDO_KEEP_KERNELS", "0")


@pytest.fixture
def posteriordb():
    """The reader of the posteriordb folder. Tests that use it are skipped without one."""
    if not os.environ.get("POSTERIORDB"):
        pytest.skip("POSTERIORDB does not name a posteriordb folder")
    from benchmarks import posteriordb

    return posteriordb
