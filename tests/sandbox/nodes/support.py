import ipaddress

import psutil


def family(sandbox, pod):
    leader = psutil.Process(sandbox.kubelet.process(pod).pid)
    return [leader, *leader.children(recursive=True)]


def listening_addresses(sandbox):
    """Of every process in every pod."""
    pids = {it.pid for pod in sandbox.pods() for it in family(sandbox, pod["metadata"]["name"])}
    return [
        ipaddress.ip_address(connection.laddr.ip.removeprefix("::ffff:"))
        for connection in psutil.net_connections()
        if connection.pid in pids and connection.status == psutil.CONN_LISTEN
    ]
