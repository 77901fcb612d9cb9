"""Avro, Protobuf and JSON Schema records, with their schemas in a real Apicurio registry."""

import base64
import json
import ssl
import subprocess
import sys
import uuid
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest
from google.protobuf import json_format, message_factory
from hypothesis import given
from hypothesis import strategies as st

from freshrec.core.errors import InputError
from freshrec.core.settings.sources import SourceSettings
from freshrec.importing.sources.protobuf import protobuf_decoder
from freshrec.importing.sources.protoc import compile_schema
from freshrec.importing.sources.registry import Registry
from freshrec.streams.kafka.records import SourceUnavailable
from tests.conftest import serving
from tests.registry_support import T0, Gateway, avro, avro_record, framed, read, reader_of
from tools.cluster import eventually
from tools.registry import Apicurio
from tools.services import free_port

PRODUCT = avro_record("shop.Product", sku="string")
MONEY = 'syntax = "proto3"; package common; message Money { string currency = 1; float amount = 2; }'
OFFER = 'syntax = "proto3"; package common; import "common/money.proto"; message Offer { Money price = 1; }'
SHOP = """
syntax = "proto3";
package shop;
import "common/offer.proto";
import "google/protobuf/timestamp.proto";
import "google/protobuf/wrappers.proto";
message Product {
  enum State { DRAFT = 0; LIVE = 1; }
  int64 sku = 1;
  common.Offer offer = 2;
  google.protobuf.Timestamp changed = 3;
  State state = 4;
  bool hidden = 5;
  repeated string tags = 6;
  google.protobuf.Int64Value stock = 7;
  optional string note = 8;
}
message Tracking {
  map<string, string> labels = 1;
  message View { string page = 1; }
  message Click { string user = 1; string item = 2; string request = 3; }
}
"""
SHOP_IMPORTS = {"common/money.proto": MONEY, "common/offer.proto": OFFER}


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    yield from serving(Apicurio(tmp_path_factory.mktemp("apicurio")))


@pytest.fixture(scope="module")
def product(registry):
    """Makes the Avro record of a product."""
    schema_id = registry.register("products-value", json.dumps(PRODUCT))
    return lambda sku: avro(schema_id, PRODUCT, {"sku": sku})


@pytest.fixture(scope="module")
def shop(registry):
    """The id of a Protobuf schema whose reference has a reference."""
    registry.register("common/money.proto", MONEY, "PROTOBUF")
    registry.register("offer", OFFER, "PROTOBUF", {"common/money.proto": "common/money.proto"})
    return registry.register("shop-value", SHOP, "PROTOBUF", {"common/offer.proto": "offer"})


def products(url, **settings):
    return reader_of({"type": "item", "map": {"item": "sku"}, "registry": url, **settings})


def encoded(text, name, value, references=None):
    _, pool = compile_schema(text, references or {})
    message = message_factory.GetMessageClass(pool.FindMessageTypeByName(name))()
    return json_format.ParseDict(value, message).SerializeToString()


def test_avro_with_logical_types(registry):
    def decimal(scale):
        return {"type": "bytes", "logicalType": "decimal", "precision": 30, "scale": scale}

    fields = {
        "price": (decimal(2), Decimal("4.50"), 4.5),
        "rating": (["null", "float"], 4.99, 4.99),
        "stock": ("long", 2**53 + 1, 2**53 + 1),
        "state": ({"type": "enum", "name": "State", "symbols": ["DRAFT", "LIVE"]}, "LIVE", "LIVE"),
        "tags": ({"type": "array", "items": "string"}, ["tea"], ["tea"]),
        "guid": ({"type": "string", "logicalType": "uuid"}, uuid.UUID(int=1), str(uuid.UUID(int=1))),
        "picture": ("bytes", b"\xff", "/w=="),
        "published": ({"type": "int", "logicalType": "date"}, date(2023, 1, 2), "2023-01-01T23:00:00.000Z"),
        "expires": (
            {"type": "long", "logicalType": "local-timestamp-millis"},
            datetime(2030, 1, 1, 12),
            "2030-01-01T11:00:00.000Z",
        ),
    }
    types = {name: kind for name, (kind, _, _) in fields.items()}
    schema = avro_record("Rich", sku=decimal(0), at={"type": "long", "logicalType": "timestamp-micros"}, **types)
    value = {name: written for name, (_, written, _) in fields.items()}
    value |= {"sku": Decimal(10**22 + 1), "at": datetime.fromtimestamp(T0 - 0.25, UTC)}
    mapping = {"item": "sku", "time": "at", "fields": {name: name for name in fields}}
    reader = products(registry.url, map=mapping, time_zone="Europe/Berlin")
    result = read(reader, (None, avro(registry.register("rich", json.dumps(schema)), schema, value)))
    expected = {name: shown for name, (_, _, shown) in fields.items()}
    assert result == ([{"type": "item", "item": str(10**22 + 1), "time": T0 - 0.25, "fields": expected}], [])


def test_avro_references_and_a_union_of_them(registry):
    page, other = avro_record("web.Page", id="string"), avro_record("web.Other", n="int")
    registry.register("page", json.dumps(page))
    registry.register("other", json.dumps(other))
    click = avro_record("web.Click", user="string", page="web.Page")
    click_id = registry.register("click", json.dumps(click), references={"web.Page": "page"})
    union_id = registry.register(
        "any", '["web.Other", "web.Click"]', references={"web.Other": "other", "web.Click": "click"}
    )
    whole, value = avro_record("web.Click", user="string", page=page), {"user": "u", "page": {"id": "a"}}
    reader = reader_of({"type": "click", "map": {"item": "page.id"}, "registry": registry.url})
    events, rejections = read(
        reader, (None, avro(click_id, whole, value)), (None, avro(union_id, [other, whole], value))
    )
    assert ([(event["user"], event["item"]) for event in events], rejections) == ([("u", "a")] * 2, [])


def test_each_record_is_read_with_the_version_that_wrote_it(registry, product):
    later = avro_record("shop.Product", name="string", code="long")
    reader = products(registry.url, map={"item": "COALESCE(code, sku)", "fields.title": "name"})
    assert read(reader, (None, product("a")))[0][0]["item"] == "a"
    new = avro(registry.register("products-value", json.dumps(later)), later, {"name": "Tea", "code": 7})
    events, _ = read(reader, (None, new), (None, product("b")))
    assert [(event["item"], event.get("fields")) for event in events] == [("7", {"title": "Tea"}), ("b", None)]


def test_a_framed_key_is_mapped_and_its_tombstone_deletes(registry, product):
    schema = avro_record("shop.Key", sku="string")
    key = avro(registry.register("products-key", json.dumps(schema)), schema, {"sku": "a"})
    for expression in ("_key.sku", "sku"):
        reader = products(registry.url, map={"item": expression})
        events, _ = read(reader, (key, product("a")), (key, None))
        assert [(event["type"], event["item"]) for event in events] == [("item", "a"), ("delete_item", "a")]


def test_json_schema(registry):
    schema_id = registry.register("json", '{"$schema": "http://json-schema.org/draft-07/schema#"}', "JSON")
    records = [(None, framed(schema_id, body)) for body in (b'{"sku": 7}', b'{"sku": ')]
    (event,), (rejection,) = read(products(registry.url), *records)
    assert event["item"] == "7" and rejection.reason.startswith(f"value: does not fit schema {schema_id}")


def test_protobuf_with_references_and_nested_messages(registry, shop):
    item = {"sku": 2**53 + 1, "offer": {"price": {"amount": 4.99}}, "changed": "2023-01-02T03:04:05.678999999Z"}
    item = encoded(SHOP, "shop.Product", item | {"state": "LIVE", "tags": ["tea"], "stock": 0}, SHOP_IMPORTS)
    click = encoded(SHOP, "shop.Tracking.Click", {"user": "u", "item": "a"}, SHOP_IMPORTS)
    fields = {name: name for name in ("state", "hidden", "tags", "stock", "note")} | {"price": "offer.price.amount"}
    shared = {"registry": registry.url}
    reader = reader_of(
        shared
        | {"type": "item", "where": "sku IS NOT NULL", "map": {"item": "sku", "time": "changed", "fields": fields}},
        shared | {"type": "click", "where": "user IS NOT NULL", "map": {"request": "NULLIF(request, '')"}},
    )
    bodies = [b"\0" + item, b"\2\0" + item, b"\4\2\2" + click, b"\2\x0a", b"\0" + item[:-1], b"\x80", b""]
    events, rejections = read(reader, *((None, framed(shop, body)) for body in bodies))
    expected = {"state": "LIVE", "hidden": False, "tags": ["tea"], "stock": 0, "price": 4.99}
    described = {"type": "item", "item": str(2**53 + 1), "time": 1672628645.679, "fields": expected}
    assert events == [described, described, {"type": "click", "user": "u", "item": "a", "time": T0 + 2}]
    assert [each.place for each in rejections] == [f"t/0 offset {n} #0" for n in (3, 4, 5, 6)]
    assert rejections[0].reason.endswith("there is no message at the indexes [5]")


def test_protobuf_s_well_known_types_and_confluent_s():
    text = """
    syntax = "proto3";
    import "confluent/meta.proto";
    import "confluent/type/decimal.proto";
    import "google/protobuf/any.proto";
    import "google/protobuf/duration.proto";
    import "google/protobuf/struct.proto";
    import "google/type/date.proto";
    import "google/type/decimal.proto";
    message M {
      enum Kind { NONE = 0; }
      confluent.type.Decimal price = 1 [(confluent.field_meta) = { params: [{ key: "scale", value: "2" }] }];
      google.type.Decimal tax = 2;
      google.type.Date day = 3;
      google.protobuf.Duration span = 4;
      google.protobuf.Struct extra = 5;
      map<int32, M> parts = 6;
      Kind kind = 7;
      google.protobuf.Any other = 8;
    }
    """
    value = {"price": {"value": "/j4=", "scale": 2}, "tax": {"value": "0.19"}, "span": "1.5s", "kind": 9}
    value |= {"day": {"year": 2023, "month": 1, "day": 2}, "extra": {"a": [True]}, "parts": {"3": {}}}
    an_unknown_any = b"\x42\x05\x0a\x03a/b"
    assert protobuf_decoder(text, {})(b"\0" + encoded(text, "M", value) + an_unknown_any) == {
        "price": -4.5,
        "tax": 0.19,
        "day": "2023-01-02",
        "span": 1.5,
        "extra": {"a": [True]},
        "parts": {"3": {"parts": {}, "kind": "NONE"}},
        "kind": 9,
        "other": {"type_url": "a/b", "value": ""},
    }


def test_protobuf_with_a_map_s_entry_type_written_out_or_as_a_descriptor():
    text = """
    syntax = "proto3";
    message M {
      repeated LabelsEntry labels = 1;
      message LabelsEntry { option map_entry = true; string key = 1; string value = 2; }
      message Inner { string sku = 1; }
    }
    """
    descriptor = base64.b64encode(compile_schema(text, {})[0].SerializeToString()).decode()
    for decode in (protobuf_decoder(text, {}), protobuf_decoder(descriptor, {})):
        assert decode(b"\0\x0a\x06\x0a\x01k\x12\x01v") == {"labels": {"k": "v"}}
        assert decode(b"\4\0\2\x0a\x01a") == {"sku": "a"}


def test_a_bad_record_is_rejected_alone(registry, product):
    broken = registry.register("broken", 'syntax = "proto3"; message M { int32 a = 1; int32 b = 1; }', "PROTOBUF")
    good = product("a")
    bad = {
        b'{"sku": "a"}': "starts with the byte 123",
        b"\0\0": "ends inside its schema's id",
        framed(999_999, b"\2a"): "schema 999999 is not in the registry",
        framed(2**32 - 1, b"\2a"): "schema -1 is not in the registry",
        good[:-1]: "it ends too early",
        good + b"xx": "2 bytes are left over",
        framed(broken, b"\0"): f"schema {broken} cannot be compiled: line:1:",
    }
    events, rejections = read(products(registry.url), *((None, each) for value in bad for each in (value, good)))
    assert [event["item"] for event in events] == ["a"] * len(bad)
    for number, (rejection, cause) in enumerate(zip(rejections, bad.values(), strict=True)):
        assert cause in rejection.reason and rejection.place == f"t/0 offset {2 * number} #0"


@pytest.fixture(scope="module")
def decoding(registry):
    return Registry(SourceSettings(topic="t", registry=registry.url))


@given(st.binary(max_size=12), st.booleans())
def test_any_body_gives_json_or_a_rejection(decoding, shop, product, body, is_avro):
    try:
        document = decoding.decode(product("")[:5] + body if is_avro else framed(shop, b"\0" + body))
    except InputError as error:
        assert str(error).startswith("does not fit schema")
    else:
        assert "sku" in json.loads(json.dumps(document))


def test_a_schema_is_fetched_once_and_outlasts_the_registry(registry, product):
    with Gateway(registry.url) as gateway:
        reader = products(gateway.url)
        read(reader, *[(None, product("a")), (None, framed(999_999, b""))] * 3)
        assert len(gateway.paths) == 2
    assert read(reader, (None, product("b")))[0][0]["item"] == "b"


@pytest.mark.parametrize(
    ("status", "cause"),
    [(500, "answers 500"), (429, "answers 429"), (403, "refuses the login"), (404, "URL"), (200, "URL"), (302, "URL")],
)
def test_a_failing_registry_pauses_the_topic_until_it_answers(registry, product, status, cause):
    with Gateway(registry.url) as gateway:
        reader, gateway.status = products(gateway.url), status
        with pytest.raises(SourceUnavailable, match=cause) as raised:
            read(reader, (None, product("a")))
        assert raised.value.topic == "t"
        gateway.status = None
        assert eventually(lambda: read(reader, (None, product("a")))) == (
            [{"type": "item", "item": "a", "time": T0, "_undated": True}],
            [],
        )


def test_a_wrong_address_pauses_and_rejects_nothing(registry, product):
    for url, cause in ((f"http://127.0.0.1:{free_port()}", "cannot be reached"), (f"http://{registry.address}", "URL")):
        with pytest.raises(SourceUnavailable, match=cause):
            read(products(url), (None, product("a")))


def test_a_registry_that_hangs_is_not_waited_for_again_at_once(registry, product, monkeypatch):
    monkeypatch.setattr("freshrec.importing.sources.registry.TIMEOUT_SECONDS", 0.3)
    with Gateway(registry.url) as gateway:
        gateway.open.clear()
        reader = products(gateway.url)
        for _ in range(3):
            with pytest.raises(SourceUnavailable, match="timed out"):
                read(reader, (None, product("a")))
        assert len(eventually(lambda: gateway.paths)) == 1


def test_a_login_over_tls(registry, product, program, monkeypatch):
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -keyout key.pem -out ca.pem"
    names = ["-subj", "/CN=registry", "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([program("openssl"), *request.split(), *names], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("ca.pem", "key.pem")
    login = {"registry_username": "me", "registry_password_variable": "SECRET"}
    trusting = login | {"registry_ca_file": "ca.pem"}
    with Gateway(registry.url, b"me:hunter2", context) as gateway:
        for settings, password, cause in [
            (login, "hunter2", "CERTIFICATE_VERIFY_FAILED"),
            (trusting, "hunter3", "refuses the login"),
            (trusting, "", "the variable SECRET is not set"),
        ]:
            monkeypatch.setenv("SECRET", password)
            with pytest.raises(SourceUnavailable, match=cause) as raised:
                read(products(gateway.url, **settings), (None, product("a")))
            assert "hunter" not in str(raised.value)
        monkeypatch.setenv("SECRET", "hunter2")
        assert read(products(gateway.url, **trusting), (None, product("a")))[0][0]["item"] == "a"


def test_without_the_extra_a_registry_is_refused_at_the_start(monkeypatch):
    monkeypatch.delitem(sys.modules, "freshrec.importing.sources.avro", raising=False)
    monkeypatch.setitem(sys.modules, "fastavro", None)
    with pytest.raises(InputError, match=r"needs the extra freshrec\[registry\]"):
        products("http://127.0.0.1:8081")
