"""Compose reads the file here. Starting the stack takes a Docker engine, which the tests do without."""

import json
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from tamis.settings import Settings
from tests.deploy.programs import attempt, output, program
from tests.support.machine import ROOT


def services(*options):
    return json.loads(output(program("docker-compose"), *options, "config", "--format", "json"))["services"]


@pytest.fixture(scope="module")
def stack():
    return services("--profile", "monitoring")


def test_monitoring_is_a_profile(stack):
    assert set(services()) == {"kafka", "tamis"}
    assert set(stack) == {"kafka", "tamis", "prometheus", "grafana"}


def test_a_misspelt_key_is_caught():
    text = (ROOT / "docker-compose.yml").read_text().replace("read_only", "readonly")
    done = attempt(program("docker-compose"), "-f", "-", "config", input=text)
    assert done.returncode and "readonly" in done.stderr


def test_ports_are_published_on_loopback_only(stack):
    assert {port["host_ip"] for each in stack.values() for port in each["ports"]} == {"127.0.0.1"}


def test_what_it_builds_and_mounts_exists(stack):
    assert Path(stack["tamis"]["build"]["context"], stack["tamis"]["build"]["dockerfile"]).is_file()
    mounts = [volume for each in stack.values() for volume in each.get("volumes", [])]
    assert {Path(each["source"]).exists() for each in mounts if each["type"] == "bind"} == {True}


def test_the_services_find_each_other(stack):
    settings = stack["tamis"]["environment"]
    assert set(settings) <= {f"TAMIS_{name.upper()}" for name in Settings.model_fields}
    assert f"://{settings['TAMIS_BROKERS']}," in stack["kafka"]["environment"]["KAFKA_ADVERTISED_LISTENERS"]
    port = {name: each["ports"][0]["target"] for name, each in stack.items()}
    yaml = YAML(typ="safe")
    [job] = yaml.load(ROOT / "deploy/prometheus/prometheus.yml")["scrape_configs"]
    assert [(each["names"], each["port"]) for each in job["dns_sd_configs"]] == [(["tamis"], port["tamis"])]
    [source] = yaml.load(ROOT / "deploy/grafana/datasource.yml")["datasources"]
    assert source["url"] == f"http://prometheus:{port['prometheus']}"
