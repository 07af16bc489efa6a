import os

import pytest


@pytest.fixture
def posteriordb():
    """The reader of the posteriordb folder. Tests that use it are skipped without one."""
    if not os.environ.get("POSTERIORDB"):
        pytest.skip("POSTERIORDB does not name a posteriordb folder")
    from benchmarks import posteriordb

    return posteriordb
