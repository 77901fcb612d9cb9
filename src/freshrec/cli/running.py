"""What every long-running command needs: JSON logging, rare garbage collection, and a stop signal."""

import gc
import logging
import re
import signal
import sys
import threading
from collections.abc import Iterable
from urllib.parse import unquote

import msgspec

from freshrec.core.settings import Settings
from freshrec.core.times import format_time

_URL_PASSWORD = re.compile(r"(://[^/:@\s]*:|[?&]\w*password=)((?<=:)\S+(?=@)|(?<==)[^&\s]+)")
_STANDARD = {*vars(logging.makeLogRecord({})), "message", "asctime"}
_CHATTY = ("aiokafka", "faiss", "faust", "httpx", "kafka", "mode")


class JsonLines(logging.Formatter):
    def __init__(self, secrets: Iterable[str] = ()) -> None:
        super().__init__()
        self._secrets = sorted(secrets, key=len, reverse=True)

    def format(self, record: logging.LogRecord) -> str:
        fields = {"logger": record.name, "message": record.getMessage()}
        fields |= {name: value for name, value in vars(record).items() if name not in _STANDARD}
        if record.exc_info:
            fields["error"] = self.formatException(record.exc_info)
        line = {"time": format_time(record.created), "level": record.levelname.lower(), **self._masked(fields)}
        return msgspec.json.encode(line).decode()

    def _masked(self, fields: dict) -> dict:
        return {str(name): self._mask(value) for name, value in fields.items()}

    def _mask(self, value: object) -> object:
        if value is None or type(value) in (bool, int, float):
            return value
        if isinstance(value, dict):
            return self._masked(value)
        if isinstance(value, list | tuple):
            return [self._mask(each) for each in value]
        text = _URL_PASSWORD.sub(r"\1***", str(value))
        for secret in self._secrets:
            text = text.replace(secret, "***")
        return text.encode(errors="backslashreplace").decode()


def secrets_of(settings: Settings) -> list[str]:
    in_url = [unquote(password) for _, password in _URL_PASSWORD.findall(settings.redis.url or "")]
    registries = [source.registry_secret for source in settings.sources.values()]
    return [secret for secret in (*settings.server.keys, settings.kafka.password, *in_url, *registries) if secret]


def start_logging(settings: Settings | None = None, level: int = logging.INFO) -> None:
    """JSON lines on stderr. Passwords in URLs are masked, and so is each secret in `settings` wherever it stands."""
    handler = logging.StreamHandler()
    handler.setFormatter(JsonLines(secrets_of(settings) if settings else ()))
    logging.basicConfig(level=level, handlers=[handler], force=True)
    logging.captureWarnings(True)
    for name in _CHATTY:
        logging.getLogger(name).setLevel(logging.WARNING)


def collect_rarely() -> None:
    """Makes garbage collection rare: batches and requests make few cycles, and a full one stalls them for 0.1 s.

    Call it after the imports, but before any models load: a cycle that exists by now is never freed.
    """
    gc.collect()
    gc.freeze()
    gc.set_threshold(100_000)


def switch_often() -> None:
    """A write gives the GIL up dozens of times, and beside a busy thread would wait 5 ms each time to get it back."""
    sys.setswitchinterval(0.0005)


def stop_event() -> threading.Event:
    """Returns an event that SIGTERM or SIGINT sets. Call it from the main thread."""
    stop = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())
    return stop
