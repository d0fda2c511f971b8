"""MLflow's real client of Unity Catalog. Its server is a Java program, so a small one stands in for it."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import numpy as np
import pytest

from tests.harness import write_experiment
from tests.parts import TINY

pytestmark = pytest.mark.services


@pytest.fixture
def versions(tmp_path, monkeypatch):
    models, made = [], []

    class Catalog(BaseHTTPRequestHandler):
        def answer(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "{}")
            path = urlsplit(self.path).path.removeprefix("/api/2.1/unity-catalog/models")
            status, content = 200, {}
            match self.command, path.split("/")[1:]:
                case "POST", [] if models:
                    status, content = 409, {"error_code": "ALREADY_EXISTS", "message": "it exists"}
                case "POST", []:
                    models.append(content := body)
                case "GET", ["main.sr.upscaler"]:
                    content = models[0]
                case "POST", ["versions"]:
                    place = (tmp_path / f"catalog/{len(made) + 1}").as_uri()
                    made.append(content := body | {"version": len(made) + 1, "storage_location": place})
                case "PATCH", ["main.sr.upscaler", "versions", number, "finalize"]:
                    content = made[int(number) - 1]
                    content["status"] = "READY"
                case "GET", ["main.sr.upscaler", "versions"]:
                    content = {"model_versions": made}
                case "GET", ["main.sr.upscaler", "versions", number]:
                    content = made[int(number) - 1]
                case _:
                    status, content = 404, {"error_code": "NOT_FOUND", "message": path}
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(content).encode())

        do_GET = do_POST = do_PATCH = answer

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Catalog) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("MLFLOW_REGISTRY_URI", f"uc:http://127.0.0.1:{server.server_port}")
        yield made
        server.shutdown()


def test_each_new_best_becomes_one_version(versions, tmp_path, mlflow_store, raysr_command):
    from mlflow import MlflowClient, pyfunc

    client = MlflowClient(mlflow_store(tmp_path / "runs"))
    file = write_experiment(tmp_path, TINY | {"tracking": {"register_as": "main.sr.upscaler"}})
    assert "Could not" not in "".join(raysr_command("train", "--local", file))
    client.delete_tag(versions[0]["run_id"], "raysr.uploaded.model")  # as after a kill just before that tag
    assert "Could not" not in "".join(raysr_command("train", "--local", file))
    assert len(versions) == 1
    raysr_command("train", "--local", file, "train.steps=12", "--accept-changes")
    assert [each["status"] for each in versions] == ["READY"] * 2
    model = pyfunc.load_model(versions[1]["storage_location"])
    assert model.predict(np.ones((1, 3, 4, 4), "float32")).shape == (1, 3, 8, 8)
    assert len(client.get_metric_history(versions[0]["run_id"], "model/own/psnr")) == 2
