"""The image's kernels, and the Kubernetes worker run without a cluster."""

import os
import subprocess
import sys

import httpx
import yaml

from tests.support.commands import Service, sales
from tests.support.kafka_topics import Record, unused_name
from tests.support.programs import output_of
from tests.support.shared import ROOT


def test_the_image_compiles_every_kernel_ahead():
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    command = [sys.executable, ROOT / "deploy/compile_kernels.py"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_a_worker_runs_with_the_settings_of_its_manifest(broker):
    built = yaml.safe_load_all(output_of("kustomize", "build", "deploy/kubernetes"))
    manifests = {manifest["kind"]: manifest for manifest in built}
    [container] = manifests["Deployment"]["spec"]["template"]["spec"]["containers"]
    [secret] = container["env"]
    topic = broker.topic(2)
    broker.fill(topic, [Record(event, b"shop") for event in sales(300)])
    own = {"BROKERS": broker.address, "TOPIC": topic, "GROUP": unused_name()}
    settings = {
        name: own[name.removeprefix("STREAMFIT_")] for name in manifests["ConfigMap"]["data"]
    }
    arguments = [a.replace("0.0.0.0:8000", "127.0.0.1:0") for a in container["args"]]

    with Service(*arguments, env=os.environ | settings | {secret["name"]: "s3cret"}) as worker:
        for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
            path = container[probe]["httpGet"]["path"]
            worker.wait_for(lambda path=path: worker.get(path).is_success)
        assert worker.get("/metrics").status_code == 401
        request = {"json": sales(1)[0] | {"@key": "shop"}, "auth": ("", "s3cret")}
        worker.wait_for(lambda: httpx.post(f"{worker.url}/predict", **request).is_success)
        assert worker.stop().code == 0
