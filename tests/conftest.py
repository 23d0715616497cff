import concurrent.futures
import os
import pathlib

import jax
import loky
import pytest
from hypothesis import settings

jax.config.update("jax_num_cpu_devices", 4)
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")
if int(os.environ.get("HF_HUB_ETAG_TIMEOUT") or 0) > 86_400:  # as `ModelFiles` does, but for transformers too
    os.environ["HF_HUB_ETAG_TIMEOUT"] = "86400"


@pytest.fixture(scope="module", autouse=True)
def quick_compilation(request):
    """Compiling is most of a test's time. Comparisons with outside code keep the optimisations that users get."""
    jax.config.update("jax_disable_most_optimizations", request.path.parent.name != "conformance")


@pytest.fixture(scope="session")
def outside_data():
    """The folder of real logs (`data/`) and official outputs (`golden/`)."""
    if "DRIVEJAX_TEST_DATA" not in os.environ:
        pytest.skip("DRIVEJAX_TEST_DATA does not name a folder of outside data")
    return pathlib.Path(os.environ["DRIVEJAX_TEST_DATA"]).resolve()


@pytest.fixture(scope="session")
def cache_dir(tmp_path_factory):
    """For prepared data that several tests share."""
    return tmp_path_factory.mktemp("cache")


@pytest.fixture
def in_threads(monkeypatch):
    """Saves the seconds that the processes which prepare data take to start."""

    class Threads(concurrent.futures.ThreadPoolExecutor):
        def shutdown(self, kill_workers):
            super().shutdown()

    monkeypatch.setattr(loky, "ProcessPoolExecutor", lambda *_, **__: Threads(1))
