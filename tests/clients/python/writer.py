"""writer.py ROUTE KEY: redis-py adds one number after another to a set."""

import itertools
import os
import sys
import time

import redis

from common import OPTIONS, primary, report, report_error


def connect(route: str) -> redis.Redis | redis.RedisCluster:
    if route == "cluster":
        return redis.RedisCluster("r", 6379, **OPTIONS)
    if route == "sentinel":
        own = OPTIONS | {"password": os.environ["SENTINEL_PASSWORD"]}
        sentinel = redis.Sentinel([("r-sentinel", 26379)], sentinel_kwargs=own, **OPTIONS)
        client: redis.Redis = sentinel.master_for(os.environ["SENTINEL_GROUP"])
        return client
    return primary()


client = connect(sys.argv[1])
for number in itertools.count():
    try:
        client.sadd(sys.argv[2], number)
        report("ok", number)
    except (redis.RedisError, redis.exceptions.RedisClusterException) as error:
        report_error(error)
    time.sleep(0.01)
