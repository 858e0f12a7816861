"""The image's kernels, and the Kubernetes worker run without a cluster."""

import os
import re
import subprocess
import sys

import httpx
import yaml

from benchmarks.state_size import ALLOWANCE_MB
from streamfit.config.model import ModelOptions
from tests.support.commands import Service, sales
from tests.support.kafka_topics import Record, unused_name
from tests.support.programs import output_of
from tests.support.serving import Server
from tests.support.shared import ROOT


def test_the_image_compiles_every_kernel_ahead():
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    command = [sys.executable, ROOT / "deploy/compile_kernels.py"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def built_manifests(name="streamfit"):
    """Those of this name, and the variables."""
    built = yaml.safe_load_all(output_of("kustomize", "build", "deploy/kubernetes"))
    return {m["kind"]: m for m in built if m["metadata"]["name"] == name or "data" in m}


def test_workers_and_replicas_are_selected_apart():
    both = built_manifests(), built_manifests("streamfit-serve")
    for own in both:
        for selector in (
            own["Service"]["spec"]["selector"],
            own["Deployment"]["spec"]["selector"]["matchLabels"],
        ):
            pods = (each["Deployment"]["spec"]["template"]["metadata"]["labels"] for each in both)
            assert [selector.items() <= pod.items() for pod in pods] == [m is own for m in both]


def test_the_service_lists_workers_that_are_not_ready():
    manifests = built_manifests()
    service, pod = manifests["Service"]["spec"], manifests["Deployment"]["spec"]["template"]
    assert service["clusterIP"] == "None" and service["publishNotReadyAddresses"] is True
    assert service["selector"].items() <= pod["metadata"]["labels"].items()


def worker_manifest(name="streamfit"):
    """A pod's container, and its variables."""
    manifests = built_manifests(name)
    [container] = manifests["Deployment"]["spec"]["template"]["spec"]["containers"]
    return container, manifests["ConfigMap"]["data"]


def megabytes(quantity):
    number, unit = re.fullmatch(r"(\d+)(\w+)", quantity).groups()
    return int(number) * {"M": 10**6, "G": 10**9, "Mi": 2**20, "Gi": 2**30}[unit] / 10**6


def test_a_worker_has_memory_for_its_models_and_those_of_a_dead_worker():
    container, variables = worker_manifest()
    cap = int(variables.get("STREAMFIT_MAX_MEMORY", ModelOptions().max_memory))
    assert megabytes(container["resources"]["requests"]["memory"]) >= cap + ALLOWANCE_MB
    assert megabytes(container["resources"]["limits"]["memory"]) >= 2 * cap + ALLOWANCE_MB


def test_a_worker_and_a_replica_run_with_the_settings_of_their_manifests(broker):
    container, variables = worker_manifest()
    [secret] = container["env"]
    topic = broker.topic(2)
    broker.fill(topic, [Record(event, b"shop") for event in sales(300)])
    own = {"BROKERS": broker.address, "TOPIC": topic, "GROUP": unused_name()}
    settings = {
        name: own.get(name.removeprefix("STREAMFIT_"), value) for name, value in variables.items()
    }
    assert set(own.values()) <= set(settings.values())
    environment = os.environ | settings | {secret["name"]: "s3cret"}
    request = {"json": sales(1)[0] | {"@key": "shop"}, "auth": ("", "s3cret")}

    def arguments(container):
        local = {"0.0.0.0:8000": "127.0.0.1:0", "$(STREAMFIT_GROUP)": own["GROUP"]}
        return [local.get(argument, argument) for argument in container["args"]]

    def check(pod, container):
        for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
            path = container[probe]["httpGet"]["path"]
            pod.wait_for(lambda path=path: pod.get(path).is_success)
        assert pod.get("/metrics").status_code == 401
        pod.wait_for(lambda: httpx.post(f"{pod.url}/predict", **request).is_success)

    with Service(*arguments(container), env=environment) as worker:
        check(worker, container)
        assert worker.stop().code == 0
    container, _ = worker_manifest("streamfit-serve")
    command, *rest = arguments(container)
    with Server(*rest, env=environment) as replica:
        check(replica, container)
        assert command == "serve" and replica.stop().code == 0
