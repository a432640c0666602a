"""The installed packages' own suites, on our classes. `upstream.py` lists the deliberate differences."""

import os
import re
import subprocess
import sys

import pytest

MODULES = [
    "hmmlearn.tests.test_gaussian_hmm",
    "hmmlearn.tests.test_gmm_hmm_new",
    "hmmlearn.tests.test_gmm_hmm_multisequence",
    "sklearn.mixture.tests.test_gaussian_mixture",
    "sklearn.mixture.tests.test_mixture",
]


@pytest.mark.long
def test_hmmlearn_and_sklearn_suites_pass(pytestconfig):
    options = ["-c", os.devnull, "-q", "--assert=plain", "--disable-plugin-autoload", "-p", "no:cacheprovider"]
    options += ["-p", "tests.regimes.estimators.upstream", "-k", "not (gmm and scaling)"]
    process = subprocess.run(
        [sys.executable, "-m", "pytest", *options, "--pyargs", *MODULES],
        cwd=pytestconfig.rootpath,
        env=os.environ | {"HMMLEARN_SEED": "0", "SKLEARN_SEED": "0"},
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stdout[-4000:]
    assert int(re.findall(r"(\d+) passed", process.stdout)[-1]) >= 176
