"""What the Python peers share: the jobs as plain functions, and librdkafka's tuning."""

CONSUMER = {"auto.offset.reset": "earliest", "fetch.queue.backoff.ms": 10}
PRODUCER = {
    "queue.buffering.max.messages": 1_000_000,
    "linger.ms": 100,
    "partitioner": "murmur2_random",  # Java's, so that every contender's output lands alike
}


def is_quick_success(event):
    return event["status"] == "success" and event["response_time"] < 500


def is_strong(quake):
    return quake["mag"] >= 4.5


def enrich(event):
    event["speed"] = "fast" if event["response_time"] < 100 else "normal"
    event["market"] = event["country"].upper()
    return event


def count_hop(event):
    event["hops"] = event.get("hops", 0) + 1
    return event


def enrich_and_hop(event):
    event = enrich(event)
    for _ in range(18):
        event = count_hop(event)
    return event


# A job keeps some records, then changes them. With no change, their bytes are forwarded.
JOBS = {
    "filter": (is_quick_success, None),
    "enrich": (is_quick_success, enrich),
    "chain": (is_quick_success, enrich_and_hop),
    "earthquakes": (is_strong, None),
}
