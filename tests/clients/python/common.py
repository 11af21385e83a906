"""The connection settings and the output format that the Python clients share."""

import os
import time
from typing import Any

import redis

PASSWORD, CA = os.environ["REDIS_PASSWORD"], os.environ["REDIS_CA"]
OPTIONS: dict[str, Any] = {"password": PASSWORD, "ssl": True, "ssl_ca_certs": CA}


def primary() -> redis.Redis:
    return redis.Redis("r-primary", **OPTIONS)


def report(kind: str, detail: object) -> None:
    # Celery replaces sys.stdout with its logger.
    os.write(1, f"{time.time_ns() // 1_000_000} {kind} {detail}\n".encode())


def report_error(error: Exception) -> None:
    report("reply" if isinstance(error, redis.ResponseError) else "error", f"{type(error).__name__}: {error}")
