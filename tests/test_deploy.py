"""The compose files and the Kubernetes manifests, against their own schemas and ours."""

import json
import os
import subprocess
import sys
from pathlib import Path

import kubernetes_validate
import pytest
import yaml

from modelkiln.models.common.settings import Settings
from modelkiln.models.store.bucket import open_bucket
from modelkiln.models.store.database import postgresql_url
from modelkiln.service.access.scopes import PUBLIC, needed_scope
from support.backends import program

ROOT = Path(__file__).parents[1]
MANIFESTS = list(yaml.safe_load_all((ROOT / "deploy/kubernetes.yml").read_text()))


def services(file, *options):
    compose = program("docker-compose", str(Path(sys.prefix, "programs/bin")))
    secrets = {"DATABASE_PASSWORD": "one", "BUCKET_SECRET": "two"}
    command = [compose, "--file", ROOT / file, *options, "config", "--format", "json"]
    return json.loads(subprocess.check_output(command, env=os.environ | secrets))["services"]


def test_a_service_without_keys_is_published_on_loopback_alone():
    assert list(services("docker-compose.yml")) == ["modelkiln"]
    for service in services("docker-compose.yml", "--profile", "gpu").values():
        assert "--no-auth" in service["command"]
        assert [port["host_ip"] for port in service["ports"]] == ["127.0.0.1"]


def test_the_clusters_settings_lead_to_its_own_database_and_bucket():
    found = services("deploy/compose.yml")
    for name in "server-1", "server-2", "worker":
        given = {
            key.removeprefix("MODELKILN_").lower(): text for key, text in found[name]["environment"].items()
        }
        url = postgresql_url(settings := Settings(**given))
        assert url.password == found[url.host]["environment"]["POSTGRES_PASSWORD"]
        bucket = open_bucket(settings.s3_url, settings).config
        assert bucket["secret_access_key"] == found["seaweedfs"]["environment"]["AWS_SECRET_ACCESS_KEY"]


def test_the_clusters_servers_take_the_image_that_only_serves():
    found = services("deploy/compose.yml")
    targets = [found[name]["build"].get("target") for name in ("server-1", "server-2", "worker")]
    assert targets == ["serve", "serve", None]
    assert " AS serve\n" in (ROOT / "Dockerfile").read_text()


@pytest.mark.parametrize("manifest", MANIFESTS, ids=lambda manifest: manifest["metadata"]["name"])
def test_a_manifest_fits_the_schema_of_kubernetes(manifest):
    kubernetes_validate.validate(manifest, "1.34", strict=True)
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(manifest | {"spec": manifest["spec"] | {"typo": 1}}, "1.34", strict=True)


def test_the_probes_need_no_key():
    (server,) = MANIFESTS[0]["spec"]["template"]["spec"]["containers"]
    for probe in "startupProbe", "readinessProbe", "livenessProbe":
        assert needed_scope("GET", server[probe]["httpGet"]["path"]) == PUBLIC
