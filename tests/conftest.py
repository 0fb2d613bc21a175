import os
from pathlib import Path

import pytest
from hypothesis import settings

for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ.setdefault(variable, "1")

pytest.register_assert_rewrite("tests.support")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def reference_data():
    """The folder of real OC20 trajectories, VASP output and reference values."""
    folder = os.environ.get("OCDATA_REFERENCE_DATA")
    if not folder:
        pytest.skip("OCDATA_REFERENCE_DATA is not set")
    return Path(folder).resolve()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """With OCDATA_NO_SKIPS set, only a missing GPU or licence excuses a skip."""
    report = yield
    if report.skipped and os.environ.get("OCDATA_NO_SKIPS") and not hasattr(report, "wasxfail"):
        reason = report.longrepr[2]
        if "GPU" not in reason and "licence" not in reason:
            report.outcome, report.longrepr = "failed", f"Skipped where nothing may be: {reason}"
    return report
