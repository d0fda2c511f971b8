import subprocess
import sys

import pytest

from tests.commands.processes import ROOT


@pytest.mark.slow
def test_rays_helper_processes_need_not_import_torch():
    modules = ("queues", "node_checks", "process_group")
    listed = ", ".join(f"raysr.launch.backends.cluster.{name}" for name in modules)
    script = f"import sys, {listed}; exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], cwd=ROOT, check=False).returncode == 0


@pytest.mark.slow
def test_preparing_data_need_not_import_torch():
    modules = (f"raysr.data.prepare.{file.stem}" for file in (ROOT / "raysr/data/prepare").glob("[a-z]*.py"))
    script = f"import sys, {', '.join(modules)}; exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], cwd=ROOT, check=False).returncode == 0
