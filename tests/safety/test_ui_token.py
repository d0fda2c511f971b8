"""`raysr ui` answers only whoever has the address that it printed."""

import re

import pytest
import requests

from tests.cluster.servers import free_port
from tests.commands.processes import Command, result_of
from tests.harness import write_experiment
from tests.parts import TINY

pytestmark = pytest.mark.services


def test_the_ui_refuses_whoever_lacks_its_token(raysr_command, tmp_path, mlflow_store, page):
    mlflow_store(tmp_path / "runs")
    raysr_command("train", write_experiment(tmp_path, TINY | {"tracking": True}), "--local")
    run_id, port = result_of(tmp_path)["trials"][0]["mlflow_run_id"], free_port()
    root = f"http://127.0.0.1:{port}/"
    pages = [
        f"{root}?",
        f"{root}api/2.0/mlflow/runs/get?run_id={run_id}",
        f"{root}ajax-api/2.0/mlflow/runs/get?run_id={run_id}",
        f"{root}get-artifact?run_uuid={run_id}&path=weights/best.safetensors",
    ]

    def statuses(query="", **options):
        return {requests.get(each + query, timeout=120, **options).status_code for each in pages}

    with Command(tmp_path, "ui", "--port", port, "--no-browser") as ui:
        address, token = ui.wait_for(lambda: re.search(r"(http://\S+token=(\w+)\S+)\n", ui.output)).groups()
        assert statuses() == statuses("&token=") == statuses("&token=\u00e9") == {403}
        assert statuses(cookies={f"raysr-token-{port}": token[:-1]}) == {403}
        deletion = requests.post(f"{root}api/2.0/mlflow/runs/delete", json={"run_id": run_id}, timeout=120)
        assert deletion.status_code == 403
        assert statuses(f"&token={token}") == statuses(headers={"Authorization": f"Bearer {token}"}) == {200}

        page.goto(root)
        assert "address that `raysr ui` printed" in page.content()
        page.goto(address)
        page.locator(".js-plotly-plot").first.wait_for()
        assert token not in page.url and run_id in page.url
        page.get_by_role("tab", name="Artifacts").click()
        page.get_by_text("experiment.yml", exact=True).first.click()
        page.get_by_text("num_feat").first.wait_for()
        assert "Traceback" not in ui.output
