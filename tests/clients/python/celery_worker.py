"""celery_worker.py [NUMBER]: waits for jobs, or adds one."""

import ssl
import sys

from celery import Celery

from common import CA, PASSWORD, report

app = Celery(broker=f"rediss://:{PASSWORD}@r-primary")
app.conf.broker_use_ssl = {"ssl_ca_certs": CA, "ssl_cert_reqs": ssl.CERT_REQUIRED}


@app.task(name="job")
def job(number: str) -> None:
    report("ok", number)


if sys.argv[1:]:
    job.delay(sys.argv[1])
else:
    app.worker_main(["worker"])
