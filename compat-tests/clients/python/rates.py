"""Writes to "out" while it reads "in", both as fast as it may, and prints the nanoseconds until each record as JSON.

The arguments are BOOTSTRAP CLIENT_ID RECORDS PARTITIONS VALUE_BYTES.
"""

import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, Producer

BASE: dict[str, Any] = {"bootstrap.servers": sys.argv[1], "client.id": sys.argv[2]}
RECORDS, PARTITIONS, VALUE_BYTES = map(int, sys.argv[3:])
BEGAN = time.monotonic_ns()


def produce() -> list[int]:
    times: list[int] = []

    def delivered(error: KafkaError | None, _: Message) -> None:
        if error:
            raise KafkaException(error)
        times.append(time.monotonic_ns() - BEGAN)

    producer = Producer(BASE)
    for i in range(RECORDS):
        producer.produce("out", bytes(VALUE_BYTES), partition=i % PARTITIONS, on_delivery=delivered)
    producer.flush()
    return times


def consume() -> list[int]:
    times: list[int] = []
    consumer = Consumer(BASE | {"group.id": "readers", "auto.offset.reset": "earliest"})
    consumer.subscribe(["in"])
    while len(times) < RECORDS:
        message = consumer.poll(1)
        if message is None:
            continue
        if message.error():
            raise KafkaException(message.error())
        times.append(time.monotonic_ns() - BEGAN)
    consumer.close()
    return times


with ThreadPoolExecutor() as pool:
    consumed = pool.submit(consume)
    json.dump({"produced": produce(), "consumed": consumed.result()}, sys.stdout)
