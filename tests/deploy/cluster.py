"""Does for deploy/kubernetes what controllers and kubelets would, on a lab's hosts."""

import collections
import http.client
import re
import socket
from pathlib import Path

import grpc
import yaml

FOLDER = Path("deploy/kubernetes")
TOKEN = "open sesame"
READ_TOKEN = "only looking"
SERVING = b"\x08\x01"  # A grpc.health.v1.HealthCheckResponse.


def load(file):
    """A file's objects, by kind."""
    return {each["kind"]: each for each in yaml.safe_load_all((FOLDER / file).read_text())}


class Cluster:
    def __init__(self, lab):
        self._lab = lab
        self._host_paths = collections.defaultdict(lab.new_folder)  # Each node's /dev/shm.
        self._secrets = {"gradkv": lab.new_folder()}
        (self._secrets["gradkv"] / "token").write_text(TOKEN + "\n")
        (self._secrets["gradkv"] / "read-token").write_text(READ_TOKEN + "\n")

    def stateful_set(self, file):
        objects = load(file)
        name, spec = objects["StatefulSet"]["metadata"]["name"], objects["StatefulSet"]["spec"]
        template = spec["template"]
        template["spec"]["subdomain"] = spec["serviceName"]
        template["spec"]["volumes"] = [
            {"name": claim["metadata"]["name"], "emptyDir": {}}
            for claim in spec["volumeClaimTemplates"]
        ]
        return [self._pod(objects, template, f"{name}-{i}", i) for i in range(spec["replicas"])]

    def daemon_set_pod(self, file, node):
        objects = load(file)
        return self._pod(objects, objects["DaemonSet"]["spec"]["template"], f"daemon-{node}", node)

    def job_pod(self, file, index, worker):
        """It runs on the node of that index, with `worker` as its image's train.py."""
        objects = load(file)
        name, spec = objects["Job"]["metadata"]["name"], objects["Job"]["spec"]
        template = spec["template"]
        metadata = template.setdefault("metadata", {})
        metadata.setdefault("labels", {})["batch.kubernetes.io/job-name"] = name
        if spec.get("completionMode") == "Indexed":
            metadata["annotations"] = {"batch.kubernetes.io/job-completion-index": str(index)}
            env = template["spec"]["containers"][0]["env"]
            env.append({"name": "JOB_COMPLETION_INDEX", "value": str(index)})
        image = {"/app/train.py": Path("tests/deploy", worker).absolute()}
        return self._pod(objects, template, f"{name}-{index}", index, image)

    def _pod(self, objects, template, name, node, image=None):
        spec = template["spec"]
        (container,) = spec["containers"]
        volumes = {volume["name"]: self._volume(volume, node) for volume in spec["volumes"]}
        mounts = {
            mount["mountPath"] + (":ro" if mount.get("readOnly") else ""): volumes[mount["name"]]
            for mount in container["volumeMounts"]
        }
        host = self._lab.host(name, mounts | (image or {}))

        if "subdomain" in spec:
            service = objects["Service"]
            assert service["metadata"]["name"] == spec["subdomain"]
            assert service["spec"]["clusterIP"] == "None"
            assert service["spec"]["selector"].items() <= template["metadata"]["labels"].items()
            assert service["spec"]["publishNotReadyAddresses"]
            self._lab.publish(f"{name}.{spec['subdomain']}", host.address)

        fields = {"metadata.name": name, "status.podIP": host.address}
        for kind in ("labels", "annotations"):
            for key, value in template["metadata"].get(kind, {}).items():
                fields[f"metadata.{kind}['{key}']"] = value
        env = {
            each["name"]: each.get("value") or fields[each["valueFrom"]["fieldRef"]["fieldPath"]]
            for each in container["env"]
        }
        command = [re.sub(r"\$\((\w+)\)", lambda m: env[m[1]], w) for w in container["command"]]
        uid = spec["securityContext"]["runAsUser"]
        return Pod(host, container, host.start(command, uid, env, cwd="/app" if image else "/"))

    def _volume(self, volume, node):
        if "secret" in volume:
            return self._secrets[volume["secret"]["secretName"]]
        if "emptyDir" in volume:
            return self._lab.new_folder()
        path = self._host_paths[node] / Path(volume["hostPath"]["path"]).relative_to("/dev/shm")
        assert volume["hostPath"]["type"] == "Directory"
        assert path.is_dir()
        return path


class Pod:
    def __init__(self, host, container, process):
        self.host, self.process, self._container = host, process, container

    def port(self, name):
        return next(p["containerPort"] for p in self._container["ports"] if p["name"] == name)

    def get(self, port, path, headers=None):
        connection = http.client.HTTPConnection(self.host.address, port, timeout=5)
        try:
            connection.request("GET", path, headers=headers or {})
            response = connection.getresponse()
            return response.status, response.read().decode()
        finally:
            connection.close()

    def passes(self, name):
        probe = self._container[name]
        try:
            if "httpGet" in probe:
                return self.get(probe["httpGet"]["port"], probe["httpGet"]["path"])[0] == 200
            if "tcpSocket" in probe:
                socket.create_connection((self.host.address, probe["tcpSocket"]["port"])).close()
                return True
            target = f"{self.host.address}:{probe['grpc']['port']}"
            options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
            with grpc.insecure_channel(target, options) as channel:
                check = channel.unary_unary("/grpc.health.v1.Health/Check")
                return check(b"", timeout=probe["timeoutSeconds"]) == SERVING
        except (OSError, grpc.RpcError):
            return False

    def await_probes(self):
        for name in ("readinessProbe", "livenessProbe"):
            self.process.until(lambda name=name: self.passes(name), f"{self.host.name}'s {name}")
