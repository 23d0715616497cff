import torch

from common.bridge.torch_files import read_tensors


def test_bfloat16_is_read_as_float32(tmp_path):
    torch.save({"weight": torch.tensor([0.5, -3.0], dtype=torch.bfloat16), "count": torch.tensor(7)}, tmp_path / "w.pt")
    found = read_tensors(str(tmp_path / "w.pt"), "checkpoint")
    assert (found["weight"].tolist(), found["weight"].dtype, found["count"].dtype) == ([0.5, -3.0], "float32", "int64")
