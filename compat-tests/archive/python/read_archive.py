"""Prints a topic's committed records as JSON Lines, by docs/archive-format.md and with no Terrace code.

    read_archive.py http://127.0.0.1:9000/bucket prefix/tenant/namespace topic

The bucket must allow anonymous reads. Of the codecs it has gzip, the one in Python's library.
"""

import gzip
import hashlib
import io
import json
import struct
import sys
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime
from typing import Any
from urllib.parse import urlencode
from urllib.request import urlopen
from xml.etree import ElementTree

Json = dict[str, Any]


def crc32c(data: bytes) -> int:
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
    return crc ^ 0xFFFFFFFF


class Bucket:
    def __init__(self, url: str) -> None:
        self.url = url

    def get(self, key: str) -> bytes:
        with urlopen(f"{self.url}/{key}", timeout=60) as reply:
            return bytes(reply.read())

    def keys(self, prefix: str) -> Iterator[str]:
        """Yields the keys of the .json objects, in order."""
        query = {"list-type": "2", "prefix": prefix}
        while True:
            page = ElementTree.fromstring(self.get("?" + urlencode(query)))
            yield from (
                key.text for key in page.iterfind("{*}Contents/{*}Key") if key.text and key.text.endswith(".json")
            )
            if not (token := page.findtext("{*}NextContinuationToken")):
                return
            query["continuation-token"] = token

    def sealed(self, key: str) -> Json:
        data = self.get(key)
        found: Json = json.loads(data)
        if found["version"] != 1 or int(found["checksum"], 16) != crc32c(data[: data.rindex(b'"checksum"')]):
            raise ValueError(f"{key} is damaged, or has another version")
        return found | {"key": key}

    def part(self, manifest: Json, member: str, extension: str) -> bytes:
        key = manifest["key"].removesuffix(".json") + extension
        data = self.get(key)
        if hashlib.sha256(data).hexdigest() != manifest[member]["sha256"]:
            raise ValueError(f"{key} is damaged")
        return data


def varint(stream: io.BytesIO) -> int:
    number = shift = 0
    while True:
        byte = stream.read(1)[0]
        number, shift = number | (byte & 0x7F) << shift, shift + 7
        if byte < 0x80:
            return number >> 1 ^ -(number & 1)


def field(stream: io.BytesIO) -> str | None:
    return None if (length := varint(stream)) < 0 else stream.read(length).hex()


def committed(log: bytes, index: bytes) -> Iterator[Json]:
    blocks, epochs, origins, rows = struct.unpack_from(">4I", index, 36)
    table = 52 + 28 * blocks + 12 * epochs + 20 * origins
    aborted = list(struct.iter_unpack(">3q", index[table : table + 24 * rows]))
    at = 0
    while at < len(log):
        base, length, flags, last, base_time, max_time, producer, count = struct.unpack_from(">qi9xhiqqq6xi", log, at)
        body, at = log[at + 61 : at + 12 + length], at + 12 + length
        if flags & 0x20 or (
            flags & 0x10 and any(p == producer and a <= base + last and base <= b for p, a, b in aborted)
        ):
            continue
        if flags & 7 > 1:
            raise ValueError(f"codec {flags & 7} needs a library")
        stream = io.BytesIO(gzip.decompress(body) if flags & 7 else body)
        for _ in range(count):
            varint(stream)
            stream.read(1)
            time, offset = base_time + varint(stream), base + varint(stream)
            record = {"offset": offset, "timestamp": max_time if flags & 0x08 else time}
            record |= {"key": field(stream), "value": field(stream)}
            yield record | {"headers": [[field(stream), field(stream)] for _ in range(varint(stream))]}


def disowned(manifest: Json, claims: list[Json]) -> bool:
    for claim in reversed([claim for claim in claims if claim["finished"]]):
        if claim["cluster_id"] == manifest["cluster_id"]:
            break
        ends = claim.get("end_offsets", {}).get(manifest["topic_id"])
        if ends and (manifest["partition"] >= len(ends) or ends[manifest["partition"]] < manifest["end_offset"]):
            return True
    return False


def kept_from(states: list[Json], claims: list[Json]) -> dict[str, list[int] | None]:
    """By topic ID; None for a deleted topic."""
    rank = {(claim["cluster_id"], claim["namespace_id"]): i for i, claim in enumerate(claims)}
    found: dict[str, list[int] | None] = {}
    for state in sorted(
        states, key=lambda s: (rank.get((s["cluster_id"], s["namespace_id"]), -1), datetime.fromisoformat(s["saved"]))
    ):
        found |= {topic["id"]: topic["kept_from"] for topic in state.get("topics", [])}
        found |= {topic["id"]: None for topic in state.get("deleted_topics", [])}
    return found


def partition_records(bucket: Bucket, manifests: list[Json], first: int) -> list[Json]:
    replaced = [stem + ".json" for manifest in manifests for stem in manifest["replaces"]]
    manifests.sort(key=lambda m: (not m["key"].endswith(tuple(replaced)), datetime.fromisoformat(m["created"])))
    taken, records = [range(first)], []
    for manifest in reversed(manifests):
        for record in committed(bucket.part(manifest, "log", ".log"), bucket.part(manifest, "index", ".idx")):
            if not any(record["offset"] in offsets for offsets in taken):
                records.append(record)
        taken.append(range(manifest["base_offset"], manifest["end_offset"]))
    end = max(first, min(manifest["base_offset"] for manifest in manifests))
    for offsets in sorted(taken[1:], key=lambda offsets: offsets.start):
        if offsets.start > end:
            raise ValueError(f"no segment holds offset {end}")
        end = max(end, offsets.stop)
    return sorted(records, key=lambda record: record["offset"])


def main(url: str, namespace: str, topic: str) -> None:
    bucket = Bucket(url)
    prefix = f"{namespace}/state/"
    keys = [key for key in bucket.keys(prefix) if key.removeprefix(prefix).count("/") == 1]  # Schemas lie deeper.
    latest = {key.split("/")[-2]: key for key in keys}
    claims = [bucket.sealed(key) for key in keys if key.split("/")[-2] == "claims"]
    starts = kept_from([bucket.sealed(key) for writer, key in latest.items() if writer != "claims"], claims)
    partitions: dict[tuple[str, int], list[Json]] = defaultdict(list)
    for manifest in map(bucket.sealed, bucket.keys(f"{namespace}/topics/{topic}/")):
        if not disowned(manifest, claims):
            partitions[manifest["topic_id"], manifest["partition"]].append(manifest)
    for (topic_id, partition), manifests in sorted(partitions.items()):
        if (firsts := starts.get(topic_id, [])) is not None:
            for record in partition_records(bucket, manifests, firsts[partition] if partition < len(firsts) else 0):
                print(json.dumps({"partition": partition} | record))


if __name__ == "__main__":
    main(*sys.argv[1:])
