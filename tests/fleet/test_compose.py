"""The compose file, with no container engine: `docker-compose config` reads it, and its commands run as processes."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

import httpx
import pytest
import yaml

from tests.fleet.rig import ROOT, Rig, Server, id_of, said
from tests.servers import Postgres, free_port
from tests.service.samples import eventually

SECRETS = {"POLYEVO_TOKEN": "token-9c1f", "POSTGRES_PASSWORD": "database-4e7a", "REDIS_PASSWORD": "broker-b62d"}


def config(variables):
    if not shutil.which("docker-compose"):
        pytest.skip("docker-compose is not installed (Debian: docker-compose)")
    with tempfile.NamedTemporaryFile() as empty:  # in place of the developer's own .env
        command = ["docker-compose", "--env-file", empty.name, "--profile", "gpu", "config"]
        environment = {"PATH": os.environ["PATH"]} | variables
        return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)


@pytest.fixture(scope="module")
def services():
    read = config(SECRETS)
    assert read.returncode == 0, read.stderr
    return yaml.safe_load(read.stdout)["services"]


def test_only_the_api_is_published_and_workers_get_only_the_broker(services):
    assert [name for name, service in services.items() if service.get("ports")] == ["server"]
    assert [name for name, service in services.items() if "healthcheck" not in service] == ["migrate"]
    assert [name for name, service in services.items() if "profiles" in service] == ["gpu-worker"]
    for name in "worker", "gpu-worker":
        assert list(services[name]["environment"]) == ["POLYEVO_BROKER_URL"]


@pytest.mark.parametrize(
    ("variables", "address", "port"),
    [
        ({}, "127.0.0.1", 8000),
        ({"POLYEVO_PORT": "9000"}, "127.0.0.1", 9000),
        ({"POLYEVO_ADDRESS": "10.0.0.5"}, "10.0.0.5", 8000),
    ],
)
def test_the_api_is_published_on_loopback_unless_told_otherwise(variables, address, port):
    (published,) = yaml.safe_load(config(SECRETS | variables).stdout)["services"]["server"]["ports"]
    if isinstance(published, dict):  # as compose 2 writes it
        published = "{host_ip}:{published}:{target}/tcp".format(**published)
    assert published == f"{address}:{port}:8000/tcp"


def test_the_manuals_recipe_makes_a_private_file_once(tmp_path):
    (recipe,) = re.findall(r"```sh\n([^`]*> \.env[^`]*?)docker compose", (ROOT / "docs/deployment.md").read_text())
    file = tmp_path / ".env"
    subprocess.run(recipe, shell=True, cwd=tmp_path, umask=0o022, check=True)
    first = file.read_text()
    assert file.stat().st_mode & 0o777 == 0o600 and all(re.search(rf"{name}=\w{{48}}\n", first) for name in SECRETS)
    assert subprocess.run(recipe, shell=True, cwd=tmp_path, capture_output=True).returncode
    assert file.read_text() == first


@pytest.mark.parametrize("missing", SECRETS)
def test_no_secret_has_a_default(missing):
    read = config(SECRETS | {missing: ""})
    assert read.returncode and missing in read.stderr


def test_each_image_has_its_sources_and_is_not_run_as_root(services):
    stages = {
        stage.split()[2]: stage for stage in re.split(r"^FROM ", (ROOT / "Dockerfile").read_text(), flags=re.M)[1:]
    }
    for service in services.values():
        if "build" in service:
            assert "image" not in service
            assert "\nUSER polyevo\n" in stages[service["build"]["target"]]
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    needed = {*project["tool"]["setuptools"]["package-dir"].values(), project["project"]["readme"]}
    assert {f"!{name}" for name in needed} <= set((ROOT / ".dockerignore").read_text().split())
    extras = ",".join(re.findall(r"/source\[(.*?)\]", "".join(stages.values()))).split(",")
    assert set(extras) <= set(project["project"]["optional-dependencies"])


class Processes:
    """Runs a service's own command and health check, with its addresses and folders moved to this machine."""

    def __init__(self, services, rig, database):
        self._services, self._rig = services, rig
        self.api, self.broker = free_port(), free_port()
        self._moves = {
            "@postgres:5432/polyevo": f"@127.0.0.1:{database.port}/postgres",
            "@redis:": "@127.0.0.1:",
            "0.0.0.0": "127.0.0.1",
            "5432": str(database.port),
            "6379": str(self.broker),
            "8000": str(self.api),
            "/var/lib/polyevo": str(rig.folder),
            "$$": "$",
        }

    def moved(self, text):
        return re.sub("|".join(map(re.escape, self._moves)), lambda found: self._moves[found[0]], text)

    def environment(self, name):
        own = {key: self.moved(value) for key, value in self._services[name]["environment"].items()}
        return {"POLYEVO_BROKER_URL": "", "POLYEVO_HOME": str(self._rig.folder)} | own

    def start(self, name, *more):
        command = list(map(self.moved, self._services[name]["command"]))
        entry = [Path(sys.executable).with_name("polyevo")] if "build" in self._services[name] else []
        return self._rig.launch([*entry, *command, *more], **self.environment(name))

    def is_healthy(self, name):
        kind, *test = map(self.moved, self._services[name]["healthcheck"]["test"])
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        environment = {"PATH": path} | self.environment(name)
        return not subprocess.run(test, shell=kind == "CMD-SHELL", env=environment, capture_output=True).returncode


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("redis-server"), reason="Redis is not installed (Debian: redis-server)")
def test_the_services_tune_a_kernel_as_plain_processes(services, tmp_path):
    with Postgres() as database, Rig(tmp_path.resolve(), "", "") as rig:
        with database._connect() as connection:  # as the image does on its first start
            connection.execute(f"CREATE ROLE {services['postgres']['environment']['POSTGRES_USER']} LOGIN SUPERUSER")
        stack = Processes(services, rig, database)
        assert not any(map(stack.is_healthy, ["redis", "server", "worker"]))
        stack.start("redis", "--bind", "127.0.0.1", "--port", str(stack.broker))
        eventually(lambda: stack.is_healthy("postgres") and stack.is_healthy("redis"))
        assert stack.start("migrate").wait(120) == 0
        running = serving, worker = stack.start("server"), stack.start("worker")
        server = Server(serving, said(serving, "Serving on "), SECRETS["POLYEVO_TOKEN"])
        server.await_workers(worker)
        eventually(lambda: stack.is_healthy("server") and stack.is_healthy("worker"))

        assert httpx.get(f"{server.http.base_url}/jobs", trust_env=False).status_code == 401
        trials = server.assert_whole(server.submit(trials=4, strategy="genetic"), 4)
        assert {(trial["status"], trial["worker"]) for trial in trials} == {("ok", id_of(worker))}
        for process in running:
            process.terminate()
            assert process.wait(30) == 0
            assert not any(secret in process.log.read_text() for secret in SECRETS.values())
