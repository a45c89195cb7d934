"""The Dockerfile and the manifests: linted, and their commands run just as they are written."""

import json
import re
import shlex
import sys

import yaml
from support import BUILD, DEPLOY, INFER, MEANS, PIXELS, SAMPLES, TOKEN, run

DOCKERFILE = (DEPLOY / "Dockerfile").read_text().replace("\\\n", "")
MODELS = "/var/lib/tensord/models"

# Starts the daemon with the script's arguments, after the mounts that a container would have.
SERVE = f"""mkdir -p /run/tensord /run/secrets/tensord {MODELS}
cp {shlex.quote(str(SAMPLES))}/means.onnx {MODELS}
printf {TOKEN} > /run/secrets/tensord/token
tensord "$@" &
"""
STOP = "\nkill $!; wait $!"


def instruction(name):
    return re.findall(rf"^{name} (.*)$", DOCKERFILE, re.MULTILINE)[-1]


def manifest(file, kind):
    documents = yaml.safe_load_all((DEPLOY / "kubernetes" / file).read_text())
    return next(document for document in documents if document["kind"] == kind)


def source_of(pod, container, path):
    """The volume that the container has at this path, which it may only read."""
    [mount] = [each for each in container["volumeMounts"] if each["mountPath"] == path]
    assert mount["readOnly"]
    return next(each for each in pod["volumes"] if each["name"] == mount["name"])


def assert_mounts_the_models(pod, container):
    claim = manifest("models.yaml", "PersistentVolumeClaim")["metadata"]["name"]
    assert source_of(pod, container, MODELS)["persistentVolumeClaim"]["claimName"] == claim


def until(command):
    return f"until {shlex.join(command)}; do kill -0 $!; sleep 0.02; done\n"


def http_get(port, path):
    code = f"""from http.client import HTTPConnection
connection = HTTPConnection("127.0.0.1", {port})
connection.request("GET", "{path}")
assert connection.getresponse().status == 200"""
    return [sys.executable, "-c", code]


def over_http(port):
    return f"tensord-bench --requests 5 --connect http://127.0.0.1:{port} {INFER}\n"


def test_the_linters_pass():
    run("hadolint", DEPLOY / "Dockerfile")
    manifests = sorted((DEPLOY / "kubernetes").glob("*.yaml"))
    assert "WARN" not in run("kubernetes-validate", "--strict", *manifests)
    assert re.fullmatch(r"[1-9]\d*:[1-9]\d*", instruction("USER"))


def test_the_image_serves_with_its_default_flags(in_own_machine):
    port, metrics_port, http_port = instruction("EXPOSE").split()
    script = (
        until(json.loads(instruction("HEALTHCHECK").partition("CMD")[2]))
        + until(http_get(metrics_port, "/readyz"))
        + over_http(http_port)
        + f"tensorctl --connect tcp:127.0.0.1:{port} {INFER}"
    )
    assert "float32 [2, 3]" in in_own_machine(
        SERVE + script + STOP, *json.loads(instruction("CMD"))
    )


def test_the_deployment_serves_and_passes_its_probes(in_own_machine):
    pod = manifest("deployment.yaml", "Deployment")["spec"]["template"]["spec"]
    [container] = pod["containers"]
    assert_mounts_the_models(pod, container)
    folder = "/run/secrets/tensord"
    volume = source_of(pod, container, folder)
    secret = manifest("secret.yaml", "Secret")
    assert volume["secret"]["secretName"] == secret["metadata"]["name"]
    assert f"--token-file={folder}/{next(iter(secret['stringData']))}" in container["args"]

    ports = {each["name"]: each["containerPort"] for each in container["ports"]}
    probes = [container[name]["httpGet"] for name in ("readinessProbe", "livenessProbe")]
    served, http = manifest("deployment.yaml", "Service")["spec"]["ports"]
    script = "".join(until(http_get(ports[probe["port"]], probe["path"])) for probe in probes)
    script += over_http(ports[http["targetPort"]])
    script += f"tensorctl --connect tcp:127.0.0.1:{ports[served['targetPort']]} {INFER}"
    assert "float32 [2, 3]" in in_own_machine(SERVE + script + STOP, *container["args"])


def test_the_sidecar_serves_its_application(in_own_machine):
    pod = manifest("sidecar.yaml", "Pod")["spec"]
    [sidecar], [application] = pod["initContainers"], pod["containers"]
    assert_mounts_the_models(pod, sidecar)
    script = until(sidecar["startupProbe"]["exec"]["command"]) + f"tensorctl {INFER}\n"
    script += shlex.join(application["command"])
    assert "shared transport" in in_own_machine(SERVE + script + STOP, *sidecar["args"])


# It has an environment of its own, since it pins versions of other packages.
KSERVE_CLIENT = f"""import asyncio, sys
from kserve import InferenceRESTClient, InferInput, InferRequest, RESTConfig
import numpy as np

async def main(url):
    client = InferenceRESTClient(RESTConfig(protocol="v2"))
    assert await client.is_server_live(url) and await client.is_server_ready(url)
    assert await client.is_model_ready(url, "means")
    for is_binary in (False, True):
        given = InferInput("pixels", {PIXELS["shape"]}, "FP32")
        given.set_data_from_numpy(np.float32({PIXELS["data"]}).reshape(given.shape), is_binary)
        request = InferRequest("means", [given], parameters={{"binary_data_output": is_binary}})
        reply = await client.infer(url, request, model_name="means")
        print(reply.model_name, reply.outputs[0].as_numpy().tolist())

asyncio.run(main(sys.argv[1]))
"""


def test_the_kserve_runtime_serves_kserves_client(in_own_machine):
    runtime = yaml.safe_load((DEPLOY / "kserve/runtime.yaml").read_text())
    [container] = runtime["spec"]["containers"]
    probe = container["readinessProbe"]["httpGet"]
    storage = f"""mkdir -p /run/tensord /var/lib/storage/models/means/1
    cp {shlex.quote(str(SAMPLES))}/means.onnx /var/lib/storage/models/means/1/model.onnx
    mount --bind /var/lib/storage /mnt
    tensord "$@" &
    """
    url = f"http://127.0.0.1:{container['ports'][0]['containerPort']}"
    client = shlex.join([str(BUILD.parent / "kserve/bin/python"), "-c", KSERVE_CLIENT, url])
    script = storage + until(http_get(probe["port"], probe["path"])) + client + STOP
    assert in_own_machine(script, *container["args"]).count(f"means {[MEANS]}") == 2
