"""Writes or reads an order in each format with confluent-kafka's serializers. Each schema has a reference.

    serializers.py produce|consume BOOTSTRAP CLIENT_ID REGISTRY_URL

The topics are avro, protobuf and json, and they validate payloads. So does headed, whose schemas are named in headers.
"""

import json
import sys
from datetime import datetime, timezone
from decimal import Decimal
from typing import Any

from confluent_kafka import Consumer, KafkaError, Message, Producer, TopicPartition
from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient, header_schema_id_serializer
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.error import SchemaRegistryError
from confluent_kafka.schema_registry.json_schema import JSONDeserializer, JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer, ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

PATIENCE = 60

AVRO_BUYER = {"type": "record", "name": "shop.Buyer", "fields": [{"name": "name", "type": "string"}]}
AVRO_FIELDS = [
    {"name": "id", "type": "long"},
    {"name": "buyer", "type": "shop.Buyer"},
    {"name": "price", "type": {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}},
    {"name": "placed", "type": {"type": "long", "logicalType": "timestamp-millis"}},
    {"name": "tags", "type": {"type": "array", "items": "string"}},
]
PLACED = datetime(2026, 3, 1, 12, tzinfo=timezone.utc)
AVRO_ORDER = {"id": 1, "buyer": {"name": "Zoë"}, "price": Decimal("-12.30"), "placed": PLACED, "tags": ["gift"]}

JSON_BUYER = {"type": "object", "properties": {"name": {"type": "string"}}}
JSON_SCHEMA = {
    "title": "Order",
    "type": "object",
    "properties": {"id": {"type": "integer"}, "buyer": {"$ref": "buyer.json"}},
    "required": ["id"],
}
JSON_ORDER = {"id": 3, "buyer": {"name": "Zoë"}}

# What protoc makes of two files. The map's entry comes before Line, and so counts in Line's index.
PROTO_FILES = [
    """name: "shop/buyer.proto" package: "shop" syntax: "proto3"
    message_type { name: "Buyer" field { name: "name" number: 1 type: TYPE_STRING } }""",
    """name: "shop/order.proto" package: "shop" syntax: "proto3"
    dependency: ["shop/buyer.proto", "google/protobuf/timestamp.proto", "google/type/money.proto"]
    message_type { name: "Unused" }
    message_type {
      name: "Order"
      field { name: "id" number: 1 type: TYPE_INT64 }
      field { name: "buyer" number: 2 type: TYPE_MESSAGE type_name: ".shop.Buyer" }
      field { name: "placed" number: 3 type: TYPE_MESSAGE type_name: ".google.protobuf.Timestamp" }
      field { name: "price" number: 4 type: TYPE_MESSAGE type_name: ".google.type.Money" }
      field { name: "tags" number: 5 label: LABEL_REPEATED type: TYPE_MESSAGE type_name: ".shop.Order.TagsEntry" }
      nested_type {
        name: "TagsEntry" options { map_entry: true }
        field { name: "key" number: 1 type: TYPE_STRING } field { name: "value" number: 2 type: TYPE_BOOL }
      }
      nested_type { name: "Line" field { name: "count" number: 1 type: TYPE_SINT32 } }
    }""",
]


def proto_messages() -> list[Any]:
    pool = descriptor_pool.Default()
    for text in PROTO_FILES:
        pool.AddSerializedFile(text_format.Parse(text, descriptor_pb2.FileDescriptorProto()).SerializeToString())
    order = message_factory.GetMessageClass(pool.FindMessageTypeByName("shop.Order"))
    line = message_factory.GetMessageClass(pool.FindMessageTypeByName("shop.Order.Line"))
    price = {"currency_code": "EUR", "units": 12}
    return [order(id=2, buyer={"name": "Zoë"}, placed=PLACED, price=price, tags={"gift": True}), line(count=-4)]


def expect(got: object, want: object) -> None:
    if got != want:
        sys.exit(f"got {got!r}, want {want!r}")


def value_of(topic: str) -> SerializationContext:
    return SerializationContext(topic, MessageField.VALUE)


def referring(registry: SchemaRegistryClient, kind: str, schema: object, name: str, other: object) -> Schema:
    registry.register_schema(name, Schema(json.dumps(other), kind))
    version = registry.get_latest_version(name).version
    return Schema(json.dumps(schema), kind, [SchemaReference(name, name, version)])


def avro_schema(registry: SchemaRegistryClient, fields: object) -> Schema:
    order = {"type": "record", "name": "shop.Order", "fields": fields}
    return referring(registry, "AVRO", order, "shop.Buyer", AVRO_BUYER)


def send(producer: Producer, topic: str, value: bytes | None, headers: Any = None) -> int | None:
    """Returns the error code of the delivery."""
    codes: list[int | None] = []

    def delivered(error: KafkaError | None, _: Message) -> None:
        codes.append(None if error is None else error.code())

    producer.produce(topic, value, headers=headers, on_delivery=delivered)
    expect(producer.flush(PATIENCE), 0)
    return codes[0]


def produce(config: dict[str, Any], registry: SchemaRegistryClient) -> None:
    json_schema = referring(registry, "JSON", JSON_SCHEMA, "buyer.json", JSON_BUYER)
    values = [
        ("avro", AvroSerializer(registry, avro_schema(registry, AVRO_FIELDS))(AVRO_ORDER, value_of("avro"))),
        ("json", JSONSerializer(json_schema, registry)(JSON_ORDER, value_of("json"))),
    ]
    order, line = proto_messages()
    for message in (order, line):
        values.append(("protobuf", ProtobufSerializer(type(message), registry)(message, value_of("protobuf"))))
    producer = Producer(config)
    for topic, value in values:
        expect(send(producer, topic, value), None)
        expect(send(producer, topic, value[:-1]), KafkaError.INVALID_RECORD)

    in_header = {"schema.id.serializer": header_schema_id_serializer, "subject.name.strategy": lambda _, name: name}
    for serializer, datum in [
        (JSONSerializer(json_schema, registry, conf=in_header), JSON_ORDER),
        (ProtobufSerializer(type(line), registry, in_header), line),
    ]:
        context = SerializationContext("headed", MessageField.VALUE, [])
        value = serializer(datum, context)
        expect(send(producer, "headed", value, context.headers), None)
        expect(send(producer, "headed", value[:-1], context.headers), KafkaError.INVALID_RECORD)

    latest = {"auto.register.schemas": False, "use.latest.version": True}
    expect(AvroSerializer(registry, conf=latest)(AVRO_ORDER, value_of("avro")), values[0][1])
    try:
        registry.register_schema("avro-value", avro_schema(registry, [*AVRO_FIELDS, {"name": "new", "type": "int"}]))
    except SchemaRegistryError as error:
        expect((error.http_status_code, "shop.Order.new" in error.error_message), (409, True))
    else:
        sys.exit("a field without a default was registered")


def consume(config: dict[str, Any], registry: SchemaRegistryClient) -> None:
    order, line = proto_messages()
    awaited: dict[str, list[tuple[Any, object]]] = {
        "avro": [(AvroDeserializer(registry), AVRO_ORDER)],
        "json": [(JSONDeserializer(None, schema_registry_client=registry), JSON_ORDER)],
        "protobuf": [(ProtobufDeserializer(type(m), schema_registry_client=registry), m) for m in (order, line)],
    }
    consumer = Consumer(config | {"group.id": "readers", "enable.auto.commit": False})
    consumer.assign([TopicPartition(topic, 0, 0) for topic in awaited])
    while any(awaited.values()):
        message = consumer.poll(PATIENCE)
        if message is None or message.error():
            sys.exit(f"still awaiting {awaited}: {message and message.error()}")
        topic = str(message.topic())
        deserializer, want = awaited[topic].pop(0)
        expect(deserializer(message.value(), value_of(topic)), want)
    consumer.close()


def main(action: str, bootstrap: str, client_id: str, url: str) -> None:
    config = {"bootstrap.servers": bootstrap, "client.id": client_id, "enable.metrics.push": False}
    {"produce": produce, "consume": consume}[action](config, SchemaRegistryClient({"url": url}))


if __name__ == "__main__":
    main(*sys.argv[1:])
