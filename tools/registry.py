"""A real Schema Registry on loopback, for tests: Apicurio, which keeps its schemas in memory.

with Apicurio(folder) as registry:
    schema_id = registry.register("products-value", '"string"')
"""

import os
import subprocess
import tarfile
import tempfile
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import quote

import httpx

from tools.services import HOST, Missing, Server, find_program

VERSION = "2.3.1.Final"
ARTIFACT = f"io.apicurio:apicurio-registry-app:{VERSION}:tar.gz:all"


def apicurio_jar() -> Path:
    """Maven fetches it once."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "freshrec"
    runtime = cache / f"apicurio-{VERSION}"
    if not runtime.exists():
        maven = find_program("mvn", "Maven, which fetches Apicurio")
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache) as scratch:
            command = [maven, "-B", "-q", "dependency:copy", f"-Dartifact={ARTIFACT}", f"-DoutputDirectory={scratch}"]
            fetch = subprocess.run(command, capture_output=True, text=True, cwd=scratch)
            if fetch.returncode:
                raise Missing(f"Maven could not fetch Apicurio: {(fetch.stdout + fetch.stderr)[:500]}")
            with tarfile.open(next(Path(scratch).glob("*.tar.gz"))) as archive:
                archive.extractall(Path(scratch, "files"), filter="data")
            if not runtime.exists():
                Path(scratch, "files").rename(runtime)
    return runtime / f"apicurio-registry-app-{VERSION}-runner.jar"


class Apicurio(Server):
    def __init__(self, folder: str | Path, port: int | None = None) -> None:
        super().__init__(folder, port)
        self.url = f"http://{self.address}/apis/ccompat/v6"

    def prepare(self) -> list[str]:
        java = [find_program("java", "Java 17 or later"), "-Xmx256m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"]
        return [*java, f"-Dquarkus.http.host={HOST}", f"-Dquarkus.http.port={self.port}", "-jar", str(apicurio_jar())]

    def is_ready(self) -> bool:
        return b" 200 " in self.ask(b"GET /apis/ccompat/v6/subjects HTTP/1.1\r\nHost: localhost\r\n\r\n")

    def register(self, subject: str, text: str, kind: str = "AVRO", references: Mapping[str, str] | None = None) -> int:
        """The schema's id. `references` gives the subject of each name; the first version of it is meant."""
        listed = [{"name": name, "subject": each, "version": 1} for name, each in (references or {}).items()]
        answer = httpx.post(
            f"{self.url}/subjects/{quote(subject, safe='')}/versions",
            json={"schema": text, "schemaType": kind, "references": listed},
            timeout=60,
        )
        assert answer.status_code == 200, answer.text
        return answer.json()["id"]
