"""Announces this agent on the local network over mDNS, and finds others."""

from collections.abc import Callable
from urllib.parse import urlsplit

import ifaddr
from zeroconf import InterfaceChoice, ServiceBrowser, ServiceInfo, ServiceStateChange, Zeroconf

from mailcrew.records.config.root import Config
from mailcrew.records.team import Member
from mailcrew.text import slug
from mailcrew.transports.a2a import access, peers

SERVICE = "_autonomous-agent._tcp.local."
_ANY = ("0.0.0.0", "::")


class MdnsDiscovery:
    """An agent that listens on loopback is announced only on loopback."""

    def __init__(self, config: Config, url: str | None, discovered: Callable[[Member], None]) -> None:
        a2a = access.block(config)
        self._discovered = discovered
        self._loopback_only = a2a.listen and access.is_loopback(a2a.host) and not a2a.public_url
        self._zeroconf = Zeroconf(["127.0.0.1"] if self._loopback_only else InterfaceChoice.All)
        ServiceBrowser(self._zeroconf, SERVICE, handlers=[self._changed])
        if url:
            self._announce(config, url)

    def close(self) -> None:
        self._zeroconf.close()

    def _announce(self, config: Config, url: str) -> None:
        a2a, parts = access.block(config), urlsplit(url)
        port = parts.port or (443 if parts.scheme == "https" else 80)
        own = [ip.ip for adapter in ifaddr.get_adapters() for ip in adapter.ips if isinstance(ip.ip, str)]
        outward = [] if self._loopback_only else [ip for ip in own if not access.is_loopback(ip)]
        addresses = [a2a.host] if a2a.host in own else outward or ["127.0.0.1"]
        if a2a.host in _ANY and not a2a.public_url:
            url = access.origin(parts.scheme, addresses[0], port)
        agent, name = config.agent, f"{slug(config.agent_id, '-', 50)}-{port}"
        facts = {"agentId": config.agent_id, "hostname": agent.hostname, "role": agent.role, "a2aUrl": url}
        info = ServiceInfo(
            SERVICE,
            f"{name}.{SERVICE}",
            port,
            properties=facts,
            parsed_addresses=addresses,
            server=f"{name}.local.",
        )
        # The original's service name is one letter longer than the standard allows.
        self._zeroconf.register_service(info, cooperating_responders=True, strict=False)

    def _changed(
        self, zeroconf: Zeroconf, service_type: str, name: str, state_change: ServiceStateChange
    ) -> None:
        if state_change is ServiceStateChange.Removed:
            return
        if (info := zeroconf.get_service_info(service_type, name)) is None:
            return
        hostname, role, given = (
            info.decoded_properties.get(key) or "" for key in ("hostname", "role", "a2aUrl")
        )
        url, addresses = peers.http_url(given), info.parsed_addresses()
        if not (url and addresses and peers.is_name(hostname) and peers.is_name(role)):
            return
        parts = urlsplit(url)
        if access.is_loopback(parts.hostname or ""):  # the original says `localhost`, wherever it runs
            url = access.origin(parts.scheme, addresses[0], parts.port or info.port or 80)
        self._discovered(Member(hostname=hostname, role=role, uri=url))
