"""`HOST:PORT`, as the GCS is named. Never imports Ray."""

import ipaddress

from kuberay_provider.settings import SettingError


def split_address(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    if not host or "/" in host or not port.isdecimal() or not 0 < int(port) < 2**16:
        raise SettingError(f"--gcs-address is {address!r}: use HOST:PORT, such as 127.0.0.1:6379")
    return host.strip("[]"), int(port)


def join_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
