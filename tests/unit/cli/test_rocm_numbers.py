"""ROCm numbers only the GPUs that a program may open."""

from accelyard.cli.running.rocm import renumbered

ROCR = "ROCR_VISIBLE_DEVICES"


def test_numbers_leave_out_the_gpus_that_are_closed_to_the_user(tmp_path):
    # Two CPUs and ten GPUs. A node that is closed has no id that can be read.
    for node, gpu_id in enumerate([0, 0, None, 11, None, None, 14, None, None, None, None, 19]):
        (tmp_path / str(node)).mkdir()
        if gpu_id is not None:
            (tmp_path / str(node) / "gpu_id").write_text(f"{gpu_id}\n")

    variables = {ROCR: "4,GPU-00ab,9", "HIP_VISIBLE_DEVICES": "0,1,2"}

    assert renumbered(variables, str(tmp_path)) == variables | {ROCR: "1,GPU-00ab,2"}
    assert renumbered(variables, str(tmp_path / "none")) == variables
    assert renumbered({ROCR: None}, str(tmp_path)) == {ROCR: None}
