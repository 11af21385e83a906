"""rq_worker.py [NUMBER]: waits for jobs, or adds one."""

import sys

from rq import Queue, Worker

from common import primary, report

queue = Queue(connection=primary())
if sys.argv[1:]:
    queue.enqueue(report, "ok", sys.argv[1])
else:
    Worker([queue], connection=queue.connection).work()
