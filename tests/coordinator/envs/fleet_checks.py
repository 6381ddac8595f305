"""What a fleet has left running."""

import psutil

from tests.clusters import tasks_by_worker


def hosts(client):
    return [key for keys in tasks_by_worker(client).values() for key in keys if "-host-" in key]


def gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
