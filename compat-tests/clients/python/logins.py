"""Logs confluent-kafka in with each file of settings, writes a record and reads it back.

It prints the file's name and "ok", or "refused" if the server turns the login down. With "stay", it writes until
standard input has something to read.

Usage: logins.py try|stay TOPIC FILE...
"""

import select
import sys
from pathlib import Path
from typing import Any

from confluent_kafka import Consumer, KafkaError, Message, Producer, TopicPartition

PATIENCE_S = 60
MODE, TOPIC, *FILES = sys.argv[1:]


def write(settings: dict[str, Any], value: bytes) -> int | None:
    """Returns the last record's offset, or None if the login is refused."""
    errors: list[KafkaError] = []
    reports: list[tuple[KafkaError | None, Message]] = []
    producer = Producer(settings | {"error_cb": errors.append, "message.timeout.ms": PATIENCE_S * 1000})
    while True:
        reports.clear()
        producer.produce(TOPIC, value, on_delivery=lambda error, message: reports.append((error, message)))
        while not reports:
            producer.poll(0.02)
            if any(e.code() == KafkaError._AUTHENTICATION and "Authentication failed" in e.str() for e in errors):
                producer.purge()
                return None
        [(error, message)] = reports
        if error:
            raise AssertionError(f"{value!r} was not delivered: {error}, after {errors}")
        if MODE != "stay" or select.select([sys.stdin], [], [], 0.05)[0]:
            return message.offset()


def read(settings: dict[str, Any], offset: int, want: bytes) -> None:
    consumer = Consumer(settings | {"group.id": "logins", "enable.auto.commit": False, "fetch.wait.max.ms": 50})
    consumer.assign([TopicPartition(TOPIC, 0, offset)])
    got = [message.value() for message in consumer.consume(1, PATIENCE_S)]
    consumer.close()
    if got != [want]:
        raise AssertionError(f"read {got}, want {want!r}")


def main() -> None:
    for file in map(Path, FILES):
        settings = dict(line.split("=", 1) for line in file.read_text().splitlines())
        offset = write(settings, file.name.encode())
        if offset is not None:
            read(settings, offset, file.name.encode())
        print(file.name, "refused" if offset is None else "ok")


if __name__ == "__main__":
    main()
