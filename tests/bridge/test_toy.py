from common.bridge import runtime
from common.bridge.bundle import write_bundle
from tests.bridge import toy


def test_both_back_ends_give_jax_s_plans(tmp_path):
    interface = toy.interface()
    write_bundle(tmp_path, interface, toy.PARAMS, list(interface.frames(toy.PARAMS, [interface.example])))
    for backend in "torch", "onnx":
        assert runtime.verify(runtime.Runtime(tmp_path, backend))["worst_m"] < 1e-5
