"""docker-compose.yml, as far as it can be checked with no Docker engine."""

import re

import pytest

from installcast.deployment.files import pools
from tests.airflow_dags.tiny import SETTINGS
from tests.cluster.compose import SECRETS, compose_config, new_secrets, read_services
from tests.cluster.services import ROOT

ONE_SHOT = {"setup", "bucket"}


@pytest.fixture(scope="module")
def services():
    return read_services(new_secrets())


def test_compose_accepts_the_file():
    result = compose_config(new_secrets(), "-q")
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize("name", SECRETS)
def test_no_secret_has_a_default(name):
    result = compose_config(new_secrets() | {name: ""}, "-q")
    assert result.returncode != 0
    assert f"{name} is missing a value: make .env" in result.stderr


def test_images_are_pinned_and_none_runs_as_root(services):
    dockerfile = (ROOT / "Dockerfile").read_text()
    images = [*re.findall(r"^FROM (\S+)", dockerfile, re.MULTILINE), *(each["image"] for each in services.values())]
    users = [*re.findall(r"^USER (\S+)", dockerfile, re.MULTILINE), *(each["user"] for each in services.values())]
    assert [image for image in images if not re.search(r":\d+\.\d+", image)] == []
    assert set(users) == {"50000", "postgres", "redis", "seaweed"}


def test_whatever_stays_up_has_a_health_check(services):
    assert {name for name, service in services.items() if "healthcheck" not in service} == ONE_SHOT
    assert {name for name, service in services.items() if service["restart"] == "no"} == ONE_SHOT


def test_ports_are_published_on_loopback(services):
    published = {(name, port["host_ip"]) for name, service in services.items() for port in service.get("ports", ())}
    assert published == {(name, "127.0.0.1") for name in ("api-server", "mlflow", "ranker", "s3")}


def test_seaweedfs_is_reached_through_its_http_port_alone(services):
    assert services["seaweedfs"]["network_mode"] == "service:s3"
    flags = dict(flag.partition("=")[::2] for flag in services["seaweedfs"]["command"])
    assert {flag: value for flag, value in flags.items() if "bind" in flag} == {"-ip.bind": "127.0.0.1"}
    assert services["s3"]["command"][-1].startswith(f"TCP:127.0.0.1:{flags['-s3.port']},")


def test_full_pools_leave_slots_for_a_rollback(services, make_project):
    worker = services["worker"]
    slots = worker["deploy"]["replicas"] * int(worker["environment"]["AIRFLOW__CELERY__WORKER_CONCURRENCY"])
    assert slots >= sum(pool["slots"] for pool in pools(make_project(SETTINGS).settings).values()) + 2


def test_every_build_has_the_index_for_pytorch():
    setup = read_services(new_secrets() | {"PIP_EXTRA_INDEX_URL": "https://cpu.example"})["setup"]
    assert (setup["pull_policy"], setup["build"]["args"]) == ("never", {"PIP_EXTRA_INDEX_URL": "https://cpu.example"})
