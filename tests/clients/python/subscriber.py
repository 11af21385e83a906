"""subscriber.py [NUMBER]: waits for messages, or publishes one."""

import sys

from common import primary, report

if sys.argv[1:]:
    primary().publish("news", sys.argv[1])
else:
    subscription = primary().pubsub(ignore_subscribe_messages=True)
    subscription.subscribe("news")
    for message in subscription.listen():  # type: ignore[no-untyped-call]
        report("ok", int(message["data"]))
