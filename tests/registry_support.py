"""Records as a source topic holds them, and a gateway that puts a login, TLS or a fault before a real registry."""

import base64
import json
import struct
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from io import BytesIO
from types import SimpleNamespace

import fastavro
import httpx
import msgspec

from freshrec.core.config import make_settings
from freshrec.importing.sources.topic import topic_mappers
from freshrec.streams.kafka.records import RecordReader
from tools.services import HOST

T0 = 1_700_000_000


def reader_of(*sources):
    tables = {f"s{n}": {"topic": "t", **source} for n, source in enumerate(sources)}
    settings = make_settings({"sources": tables})
    return RecordReader(settings, topic_mappers(settings))


def read(reader, *pairs):
    """The events, as dicts, and the rejections of records with these keys and values. Record n has the time T0 + n."""
    records = [
        SimpleNamespace(key=as_bytes(key), value=as_bytes(value), offset=n, timestamp=(T0 + n) * 1000)
        for n, (key, value) in enumerate(pairs)
    ]
    (events,), rejections = reader.read({("t", 0): records}, T0 + 1000)
    return msgspec.to_builtins(events), rejections


def as_bytes(value):
    if isinstance(value, str):
        return value.encode()
    return value if isinstance(value, bytes | None) else json.dumps(value).encode()


def framed(schema_id, body):
    return struct.pack(">bI", 0, schema_id) + body


def avro(schema_id, schema, value):
    body = BytesIO()
    fastavro.schemaless_writer(body, schema, value)
    return framed(schema_id, body.getvalue())


def avro_record(name, /, **types):
    return {"type": "record", "name": name, "fields": [{"name": key, "type": each} for key, each in types.items()]}


class Gateway(ThreadingHTTPServer):
    """Passes requests on to `target`, unless the `login` is wrong, `status` is set, or `open` is cleared."""

    def __init__(self, target, login=None, context=None):
        super().__init__((HOST, 0), _Handler)
        self.target, self.login, self.status, self.paths = target, login, None, []
        self.open = threading.Event()
        self.open.set()
        self.url = f"{'https' if context else 'http'}://{HOST}:{self.server_port}"
        if context:
            self.socket = context.wrap_socket(self.socket, server_side=True)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.open.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        gateway = self.server
        gateway.paths.append(self.path)
        if not gateway.open.is_set():
            gateway.open.wait(60)
            return
        status, body = gateway.status, b"<h1>Sorry</h1>"
        if gateway.login and self.headers["Authorization"] != f"Basic {base64.b64encode(gateway.login).decode()}":
            status = 401
        if status is None:
            answer = httpx.get(gateway.target + self.path, timeout=60)
            status, body = answer.status_code, answer.content
        self.send_response(status)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
