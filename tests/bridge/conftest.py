import logging

import pytest

pytest.importorskip("onnxscript", reason="the `export` extra is not installed")
pytest.importorskip("torch", reason="the `export` extra is not installed")
# Otherwise pytest listens to this logger, and PyTorch then describes every tensor that it traces.
logging.getLogger("torch.__trace").propagate = True
logging.getLogger("torch.__trace").setLevel(logging.WARNING)


@pytest.fixture(scope="session")
def tensorrt():
    """TensorRT-RTX shares TensorRT's parser and builder calls, and builds without a GPU."""
    pytest.importorskip("tensorrt_rtx_libs", reason="the `tensorrt` group is not installed")
    return pytest.importorskip("tensorrt_rtx_bindings")
