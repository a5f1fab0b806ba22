import gc

import pytest


def pytest_configure():
    """With PyTorch and TVM loaded, collecting as often as Python likes takes a tenth of the time."""
    gc.set_threshold(50_000, 10, 10)


def pytest_addoption(parser):
    parser.addoption(
        "--device",
        action="store_true",
        help="run on the CUDA device what the tests would give to its simulator",
    )


@pytest.fixture(autouse=True, scope="session")
def _private_cache(tmp_path_factory):
    """Tests neither read nor fill the user's cache of compiled programs."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AKGPY_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def _device_for_simulator(request, monkeypatch):
    """With ``--device``. A test is skipped where it asks for what only the simulator counts."""
    if not request.config.getoption("--device"):
        return
    from akgpy.runtime.gpu.program import DeviceProgram

    monkeypatch.setattr("akgpy.backends.cuda.gpu_program", DeviceProgram)
    monkeypatch.setattr(DeviceProgram, "counts", property(lambda _: pytest.skip("a device counts nothing")))
