"""Records in the framing of Confluent's Schema Registry: a zero byte, a schema's id in four bytes, and the body."""

import ssl
import time
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple, TypeVar
from urllib.parse import quote

import httpx
import msgspec

from freshrec.core.errors import InputError, Unavailable
from freshrec.core.settings.sources import SourceSettings

TIMEOUT_SECONDS = 3.0
BACKOFF = 10  # a failure that took one second is not tried again for ten, so that other topics keep their worker
UNKNOWN_SECONDS = 5.0  # how long the registry is believed that it has no such schema
_HEADER_BYTES = 5
T = TypeVar("T")
Decoder = Callable[[bytes], object]


class Reference(msgspec.Struct, frozen=True):
    name: str
    subject: str
    version: int


class Schema(msgspec.Struct):
    text: str = msgspec.field(name="schema")
    type: str | None = msgspec.field(default=None, name="schemaType")  # None means Avro
    references: list[Reference] | None = None


class _ErrorAnswer(msgspec.Struct):
    error_code: int = 0


class _Failure(NamedTuple):
    cause: str
    until: float


def is_framed(data: bytes) -> bool:
    return len(data) >= _HEADER_BYTES and data[0] == 0


def check_registry(source: SourceSettings) -> None:
    """Raises `InputError` if the extra, the password or the CA file is missing. It sends no request."""
    _compilers()
    _client(source).close()


class Registry:
    """A Schema Registry client. Each schema is fetched once, when a record first needs it."""

    def __init__(self, source: SourceSettings) -> None:
        self._source = source
        self._compilers = _compilers()
        self._decoders: dict[int, Decoder] = {}
        self._unusable: dict[int, str] = {}
        self._forget_at = 0.0
        self._failure = _Failure("", 0.0)

    def decode(self, data: bytes) -> object:
        """A record's key or value, in JSON's types.

        Raises `InputError` if the record is at fault, and `Unavailable` if that cannot be told now.
        """
        if data[0] != 0:
            raise InputError(f"starts with the byte {data[0]}, and a Schema Registry's framing starts with 0")
        if len(data) < _HEADER_BYTES:
            raise InputError("ends inside its schema's id")
        schema_id = int.from_bytes(data[1:_HEADER_BYTES], signed=True)
        decoder = self._decoders.get(schema_id) or self._load(schema_id)
        try:
            return decoder(data[_HEADER_BYTES:])
        except Exception as error:  # On damaged bytes, the libraries raise errors of any type.
            raise InputError(f"does not fit schema {schema_id}: {_describe(error)}") from None

    def _load(self, schema_id: int) -> Decoder:
        started = time.monotonic()
        if started > self._forget_at:
            self._unusable.clear()
        if schema_id not in self._unusable:
            if started < self._failure.until:
                raise Unavailable(self._failure.cause)
            try:
                self._decoders[schema_id] = self._compile(schema_id)
                return self._decoders[schema_id]
            except InputError as error:
                if not self._unusable:
                    self._forget_at = time.monotonic() + UNKNOWN_SECONDS
                self._unusable[schema_id] = f"schema {schema_id} {error}"
            except Unavailable as error:
                self._failure = _Failure(str(error), started + BACKOFF * (time.monotonic() - started))
                raise
        raise InputError(self._unusable[schema_id])

    def _compile(self, schema_id: int) -> Decoder:
        if schema_id < 0 or (schema := self._get(f"schemas/ids/{schema_id}")) is None:
            raise InputError("is not in the registry")
        if schema.type == "JSON":
            return msgspec.json.decode
        if (compiler := self._compilers.get(schema.type or "AVRO")) is None:
            raise InputError(f"has the type {schema.type}, not AVRO, PROTOBUF or JSON")
        references: dict[str, str] = {}
        self._add_references(schema, references, set())
        try:
            return compiler(schema.text, references)
        except Unavailable:
            raise
        except Exception as error:
            raise InputError(f"cannot be compiled: {_describe(error)}") from None

    def _add_references(self, schema: Schema, texts: dict[str, str], seen: set[str]) -> None:
        """Adds the text of each schema that this one needs, by name, after those that it needs in turn."""
        for reference in schema.references or ():
            if reference.name not in seen:
                seen.add(reference.name)
                path = f"subjects/{quote(reference.subject, safe='')}/versions/{reference.version}?deleted=true"
                if (found := self._get(path)) is None:
                    raise InputError(f"needs version {reference.version} of {reference.subject}, which is gone")
                self._add_references(found, texts, seen)
                texts[reference.name] = found.text

    @cached_property
    def _http(self) -> httpx.Client:
        """Made at the first request, so that a process that reads no records needs no password."""
        return _client(self._source)

    def _get(self, path: str) -> Schema | None:
        """None only if the registry itself says that it has no such schema: a wrong URL gets a 404 too."""
        name = f"the Schema Registry at {self._source.registry}"
        try:
            response = self._http.get(path)
        except InputError as error:
            raise Unavailable(str(error)) from None
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise Unavailable(f"{name} cannot be reached: {_describe(error)}") from None
        status = response.status_code
        if status == 200 and (schema := _parse(response, Schema)):
            return schema
        if status == 404 and (answer := _parse(response, _ErrorAnswer)) and answer.error_code // 100 == 404:
            return None
        if status in (401, 403):
            raise Unavailable(f"{name} refuses the login ({status}); check registry_username, its password and rights")
        if status >= 500 or status == 429:
            raise Unavailable(f"{name} answers {status}")
        raise Unavailable(f"{name} answers {status} with no schema; check that this is the URL of its Confluent API")


def _compilers() -> dict[str, Callable[[str, dict[str, str]], Decoder]]:
    try:
        from freshrec.importing.sources.avro import avro_decoder
        from freshrec.importing.sources.protobuf import protobuf_decoder
    except ImportError as error:
        raise InputError(f"a source's registry needs the extra freshrec[registry]; install it ({error})") from None
    return {"AVRO": avro_decoder, "PROTOBUF": protobuf_decoder}


def _client(source: SourceSettings) -> httpx.Client:
    password = source.registry_secret
    if source.registry_username and not password:
        raise InputError(f"registry_password_variable: the variable {source.registry_password_variable} is not set")
    try:
        context = ssl.create_default_context(cafile=source.registry_ca_file)
    except OSError as error:
        raise InputError(f"registry_ca_file: {source.registry_ca_file}: {error.strerror}") from None
    return httpx.Client(
        base_url=source.registry or "",
        auth=(source.registry_username, password) if source.registry_username and password else None,
        verify=context,
        timeout=TIMEOUT_SECONDS,
        limits=httpx.Limits(max_keepalive_connections=0),  # requests are rare, and this leaves nothing to close
    )


def _parse(response: httpx.Response, kind: type[T]) -> T | None:
    try:
        return msgspec.json.decode(response.content, type=kind)
    except ValueError:
        return None


def _describe(error: Exception) -> str:
    return str(error).strip().partition("\n")[0][:300] or type(error).__name__
