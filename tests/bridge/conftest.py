import logging

import pytest

pytest.importorskip("onnxscript", reason="the `export` extra is not installed")
pytest.importorskip("torch", reason="the `export` extra is not installed")
# Otherwise pytest listens to this logger, and PyTorch then describes every tensor that it traces.
logging.getLogger("torch.__trace").propagate = True
logging.getLogger("torch.__trace").setLevel(logging.WARNING)
