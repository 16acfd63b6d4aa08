"""Who a request is from, when the API server passes it on.

The API server checks the user's credential, keeps it, and names the user in headers. Those count only on a connection
with its client certificate, and the cluster publishes the authority for that in a ConfigMap.
"""

import asyncio
import logging
import ssl
from pathlib import Path
from urllib.parse import unquote

import msgspec
from aiohttp import web

from ...events.errors import MusterError
from ..cluster_link import ClusterLink
from ..listeners import tls_context
from .reviews import User

_CONFIG_MAP = "/api/v1/namespaces/kube-system/configmaps/extension-apiserver-authentication"
_REFRESH_SECONDS = 60.0
_RETRY_SECONDS = 5.0

logger = logging.getLogger(__name__)


class FrontProxy:
    def __init__(self, certificate: Path, key: Path | None) -> None:
        self._files = certificate, key
        self._settings: dict[str, str] = {}
        self.tls = self._current = self._context("")  # Until the authority is known, no certificate is accepted.
        self.tls.sni_callback = self._use_current

    def user_of(self, request: web.Request) -> User | None:
        """None unless it comes from the API server."""
        peer = request.get_extra_info("peercert")
        if not peer:
            return None
        common_names = [value for part in peer["subject"] for field, value in part if field == "commonName"]
        if (allowed := self._setting("allowed-names")) and not set(allowed).intersection(common_names[-1:]):
            return None
        headers = request.headers

        def values(setting: str) -> list[str]:
            return [value for header in self._setting(setting) for value in headers.getall(header, ()) if value]

        if not (names := values("username-headers")):
            return None
        extra: dict[str, tuple[str, ...]] = {}
        for prefix in map(str.lower, self._setting("extra-headers-prefix")):
            for header, value in headers.items():
                if header.lower().startswith(prefix):
                    key = unquote(header.lower().removeprefix(prefix))
                    extra[key] = (*extra.get(key, ()), value)
        uid = next(iter(values("uid-headers")), "")
        return User(names[0], tuple(values("group-headers")), uid, tuple(sorted(extra.items())))

    async def follow(self, link: ClusterLink) -> None:
        """Until cancelled. Both the authority and our own certificate are renewed from time to time."""
        problem = None
        while True:
            before, problem = problem, await self._refresh(link)
            if problem and problem != before:
                logger.warning("the API server cannot pass on users' questions", extra={"reason": problem})
            elif not problem and before != "":
                logger.info("the API server may pass on users' questions")
            await asyncio.sleep(_RETRY_SECONDS if problem else _REFRESH_SECONDS)

    async def _refresh(self, link: ClusterLink) -> str:
        try:
            settings = msgspec.json.decode(await link.get(_CONFIG_MAP) or b"{}").get("data", {})
            authority = settings.get("requestheader-client-ca-file", "")
            self._current, self._settings = self._context(authority), settings
        except (MusterError, ssl.SSLError) as error:
            return str(error)
        return "" if authority else "it was started without --requestheader-client-ca-file"

    def _setting(self, name: str) -> list[str]:
        return msgspec.json.decode(self._settings.get(f"requestheader-{name}") or "null", type=list[str] | None) or []

    def _context(self, authority: str) -> ssl.SSLContext:
        context = tls_context(*self._files)
        context.verify_mode = ssl.CERT_OPTIONAL
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # Older clusters' authorities have no key identifier.
        # A resumed session would outlive the authority that it was checked against.
        context.options |= ssl.OP_NO_TICKET
        context.num_tickets = 0
        if authority:
            context.load_verify_locations(cadata=authority)
        return context

    def _use_current(self, connection: ssl.SSLSocket | ssl.SSLObject, name: str | None, context: object) -> None:
        connection.context = self._current
