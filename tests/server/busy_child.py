"""Stands in for the model's process: it computes for as many seconds as it is told, or else sleeps."""

import time

from edgeserve.scheduler import watchdog


def main(pipe):
    watchdog.TICK_SECONDS = 0.01
    watchdog.send_heartbeats(pipe)
    pipe.send("started")
    if not (seconds := pipe.receive()):
        time.sleep(600)
    end = time.process_time() + seconds
    while time.process_time() < end:
        pass
    pipe.send("done")
