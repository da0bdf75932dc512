import subprocess
import sys


def test_only_the_cluster_package_needs_ray():
    script = (
        "import sys; sys.modules['ray'] = None; import graphexec; print('fine'); import graphexec.cluster"
    )
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert run.stdout == "fine\n"
    assert "pip install 'ray[data]'" in run.stderr
