"""The log and the probes of a long-running process."""

import json
import logging
import sys
from contextlib import closing

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from freshrec import InputError
from freshrec.cli.running import JsonLines, secrets_of
from freshrec.core.config import make_settings
from freshrec.serving.http.probes import serve_probes
from freshrec.streams.runtime.protocol import Health


def logged(message, settings=None, **extra):
    formatter = JsonLines(secrets_of(make_settings(settings or {})))
    return formatter.format(logging.makeLogRecord({"msg": message, "levelname": "INFO", "name": "test", **extra}))


def test_a_log_line_is_json_with_its_extra_fields():
    line = json.loads(logged("two\nlines", partitions=[1, 2], place={"offset": 7}))
    assert line.pop("time").endswith("Z")
    assert line == {
        "level": "info",
        "logger": "test",
        "message": "two\nlines",
        "partitions": [1, 2],
        "place": {"offset": 7},
    }


@pytest.mark.parametrize(
    "url",
    [
        "redis://:hunter2@h:1",
        "rediss://ann:hun@ter2@h/0",
        "redis://h:1?db=0&password=hunter2",
        "redis+sentinel://h:1,g:2/main?sentinel_password=hunter2",
        "rediss+sentinel://:hunter2@h:1,g:2/main/0?sentinel_password=hunter2&ssl_password=hunter2",
    ],
)
def test_a_password_in_a_url_is_masked(url):
    line = logged(f"cannot reach {url} now", url=url)
    assert "hun" not in line and "ter2" not in line and "now" in line


@given(st.text(st.characters(min_codepoint=33, max_codepoint=126), min_size=1).map("S3{}".format))
def test_a_configured_secret_is_masked_wherever_it_stands(secret):
    try:
        raise ValueError(secret)
    except ValueError:
        failure = sys.exc_info()
    for settings in ({"kafka": {"password": secret}}, {"server": {"read_keys": [secret]}}):
        assert "S3" not in logged(f"with {secret}", settings, exc_info=failure, inner={"list": [secret]})


def test_probes_follow_health_and_guard_the_metrics():
    health = Health(ready=False, lag=12)
    settings = make_settings({"server": {"port": 0, "metrics_keys": ["scraper"]}})
    server = serve_probes(settings, lambda: health, lambda: {"batches": 3})
    with closing(server.socket), httpx.Client(base_url=f"http://127.0.0.1:{server.server_port}") as http:
        statuses = [http.get(path).status_code for path in ("/healthz", "/readyz", "/metrics", "/other")]
        assert statuses == [200, 503, 401, 404]
        health.ready = True
        assert http.get("/readyz").status_code == 200
        lines = http.get("/metrics", headers={"Authorization": "Bearer scraper"}).text.splitlines()
        assert {"freshrec_ready 1.0", "freshrec_lag_records 12.0", "freshrec_batches 3.0"} <= set(lines)
        with pytest.raises(InputError, match="cannot listen"):
            serve_probes(make_settings({"server": {"port": server.server_port}}), lambda: health)
        server.shutdown()
