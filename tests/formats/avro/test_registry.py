"""The converter against a fake registry, with a clock that the test moves."""

import uuid
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from tamis.errors import ConfigError, RecordError, RunError, Unavailable
from tamis.formats.avro.client import Client
from tamis.formats.avro.converter import Avro
from tamis.formats.avro.registry import MISSES_PER_SECOND, REFRESH_SECONDS, Registry
from tamis.formats.converters import KEPT, KEY
from tests.support.registry import encoded, record

OLD, NEW = record(id="int"), record(id="long", note=("string", "none"))


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def avro(fake, clock):
    return Avro(Registry(Client(fake.url + "/"), clock), "a/b-value")


def test_schemas_are_cached_and_outlast_an_outage(fake, avro, clock):
    payload = fake.pack(fake.register(avro.subject, OLD), {"id": 1})
    assert avro.encode_all(avro.decode_all([payload] * 100)) == [payload] * 100
    assert len(fake.requests) == 2
    fake.outage, clock.now = 503, 10 * REFRESH_SECONDS
    assert avro.encode_all(avro.decode_all([payload] * 100)) == [payload] * 100
    assert len(fake.requests) == 3


@pytest.mark.parametrize("status", [500, 503, 429, 404])
def test_an_outage_fails_no_record(fake, avro, status):
    payload = fake.pack(fake.register(avro.subject, OLD), {"id": 1})
    fake.outage = status
    for call in (lambda: avro.decode(payload), lambda: avro.encode({"id": 1})):
        with pytest.raises(Unavailable, match=f"HTTP {status}"):
            call()
    fake.outage = None
    assert avro.decode(payload) == {"id": 1}


def test_a_closed_port_a_wrong_path_and_a_missing_subject_are_waited_for(fake, avro):
    with pytest.raises(Unavailable, match="has no subject a/b-value: register"):
        avro.encode({"id": 1})
    with pytest.raises(Unavailable, match="check TAMIS_SCHEMA_REGISTRY_URL and its path"):
        Registry(Client(fake.url + "/wrong")).schema(1, None)
    fake.close()
    with pytest.raises(Unavailable, match="cannot be reached"):
        avro.decode(b"\0\0\0\0\1")


def test_basic_authentication(fake):
    fake.credentials, id = "ann:p@ss/word", fake.register("s", OLD)

    def fetch(credentials):
        return Registry(Client(fake.url.replace("//", f"//{credentials}"))).schema(id, None)

    assert fetch("ann:p%40ss%2Fword@").id == id
    with pytest.raises(RunError, match="wants credentials"):
        fetch("")
    with pytest.raises(RunError, match="refused the user name and password") as caught:
        fetch("ann:not-this-one@")
    assert "not-this-one" not in str(caught.value)


@pytest.mark.parametrize(
    "url", ["localhost:8081", "ftp://localhost", "http://ann:hid/den@localhost", "http://"]
)
def test_a_url_that_is_none(url):
    with pytest.raises(ConfigError, match="TAMIS_SCHEMA_REGISTRY_URL should look like") as caught:
        Client(url)
    assert "hid" not in str(caught.value)


def test_a_flood_of_unknown_ids_spares_the_registry_and_the_good_records(fake, avro, clock):
    good = fake.pack(fake.register(avro.subject, OLD), {"id": 1})
    for id in [900] * 1000 + list(range(1000, 6000)):
        with pytest.raises(RecordError, match=f"schema id {id} is not in the"):
            avro.decode(id.to_bytes(5) + b"\2")
    assert avro.decode(good) == {"id": 1}
    assert len(fake.requests) == MISSES_PER_SECOND + 3
    fake.schemas[900], clock.now = fake.schemas[1], 2
    assert avro.decode((900).to_bytes(5) + b"\2") == {"id": 1}


def test_what_is_not_avro(fake, avro):
    for payload in (b"", b"\0\0", b'{"id": 1}'):
        with pytest.raises(RecordError, match="not Avro in the Confluent wire format"):
            avro.decode(payload)
    with pytest.raises(RecordError, match="it is PROTOBUF, not Avro"):
        avro.decode(fake.register("p", "", schemaType="PROTOBUF").to_bytes(5))
    with pytest.raises(RecordError, match="the type Gone is not defined"):
        avro.decode(fake.register("q", record(v="Gone")).to_bytes(5))


def test_a_record_that_does_not_fit_finds_the_new_version(fake, avro, clock):
    old = fake.register(avro.subject, OLD)
    for _ in range(100):
        with pytest.raises(RecordError, match=r"subject a/b-value \(schema id 1\): \$\.note is not a field"):
            avro.encode({"id": 1, "note": "x"})
    assert len(fake.requests) == 1
    new, clock.now = fake.register(avro.subject, NEW), 2
    assert fake.unpack(avro.encode({"id": 1})) == (old, {"id": 1})
    assert fake.unpack(avro.encode({"id": 1, "note": "x"})) == (new, {"id": 1, "note": "x"})


def test_the_latest_version_is_looked_up_again(fake, avro, clock):
    fake.register(avro.subject, OLD)
    avro.encode({"id": 1})
    new, clock.now = fake.register(avro.subject, NEW), REFRESH_SECONDS + 1
    assert fake.unpack(avro.encode({"id": 1})) == (new, {"id": 1, "note": "none"})


def test_bytes_stay_only_if_their_schema_is_a_version_of_the_subject(fake, avro):
    old, new = fake.register(avro.subject, OLD), fake.register(avro.subject, NEW)
    foreign = fake.register("other", record("Other", id="int"))
    adopt = avro.adopter(Avro(avro.registry, "other"))
    assert adopt(fake.pack(old, {"id": 1})) == fake.pack(old, {"id": 1})
    assert fake.unpack(adopt(fake.pack(foreign, {"id": 1}))) == (new, {"id": 1, "note": "none"})


def test_a_key_of_no_declared_type_is_avro_or_text(fake, avro):
    key = fake.pack(fake.register(avro.subject, "string"), "ann")
    assert avro.adopter(KEY)(key) == avro.adopter(KEY)(b"ann") == key


def test_references_of_references(fake, avro):
    def refers(*names):
        return [{"name": f"shop.{name}", "subject": name, "version": 1} for name in names]

    money = record("shop.Money", cents="long")
    fake.register("Money", money)
    fake.register("Item", record("shop.Item", price="Money"), references=refers("Money"))
    order = record("Order", item="shop.Item", total="shop.Money")
    id = fake.register(avro.subject, order, references=refers("Item", "Money"))
    value = {"item": {"price": {"cents": 5}}, "total": {"cents": 6}}
    whole = record("Order", item=record("shop.Item", price=money), total="shop.Money")
    payload = id.to_bytes(5) + encoded(whole, value)
    assert avro.decode(payload) == value
    assert avro.encode(value) == payload
    fake.register(avro.subject, NEW)
    fresh = Avro(Registry(Client(fake.url)), avro.subject)
    assert fresh.adopter(avro)(payload) == payload


def test_python_values_give_the_same_bytes_with_and_without_a_fork(fake, avro):
    @dataclass
    class Payment:
        id: uuid.UUID
        at: datetime
        amount: Decimal
        signature: bytes
        tags: tuple

    schema = record(
        id={"type": "string", "logicalType": "uuid"},
        at={"type": "long", "logicalType": "timestamp-micros"},
        amount={"type": "bytes", "logicalType": "decimal", "precision": 25, "scale": 2},
        signature="bytes",
        tags={"type": "array", "items": "string"},
    )
    id = fake.register(avro.subject, schema)
    payment = Payment(
        uuid.UUID(int=7), datetime.now(UTC), Decimal("12345678901234567890.12"), b"\xff", ("a",)
    )
    for value in (payment, vars(payment), KEPT.decode(KEPT.encode(payment))):
        assert avro.encode(value) == fake.pack(id, vars(payment))


def test_nan_from_a_function_is_an_error(fake, avro):
    fake.register(avro.subject, record(v="double"))
    with pytest.raises(RecordError, match=r"\$\.v is NaN"):
        avro.encode({"v": float("nan")})
