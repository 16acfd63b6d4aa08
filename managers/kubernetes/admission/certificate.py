"""The webhook's certificate: taken up again when its files change, and loud before it expires."""

import asyncio
import logging
import ssl
import time
from pathlib import Path

from ....events.durations import format_time
from ....events.errors import MusterError
from ...extras import missing_extra

_CHECK_SECONDS = 2.0
_REMIND_SECONDS = 3600.0
_NOTICE_SECONDS = 30 * 86_400

logger = logging.getLogger(__name__)


class ServingCertificate:
    def __init__(self, chain: Path, key: Path | None) -> None:
        self.tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        self.expires_at = self._warns_from = 0.0
        self._chain, self._key = chain, key
        self._loaded = b""
        self.reload()

    @property
    def expired(self) -> bool:
        return time.time() >= self.expires_at

    def warning(self) -> str:
        """Empty while there is time enough."""
        if time.time() < self._warns_from:
            return ""
        verb, when = "expired" if self.expired else "expires", format_time(int(self.expires_at * 1000))
        return f"the certificate of Muster's webhook {verb} at {when}: renew it, as `helm upgrade` does the chart's own"

    def reload(self) -> bool:
        """Whether there was a new one. If it cannot be used, the old one stays."""
        try:
            from cryptography import x509
        except ImportError:
            raise missing_extra("kubernetes", "the webhook") from None
        try:
            if (text := self._chain.read_bytes()) == self._loaded:
                return False
            leaf = x509.load_pem_x509_certificates(text)[0]
            # On a spare context first, since a key that does not match would spoil the one in use.
            for context in (ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), self.tls):
                context.load_cert_chain(self._chain, self._key, password="")
        except (OSError, ValueError) as error:
            unreadable = isinstance(error, OSError) and not isinstance(error, ssl.SSLError)
            why = getattr(error, "strerror", "") if unreadable else "give a PEM certificate and its unencrypted key"
            raise MusterError(f"cannot use {self._chain} and {self._key or 'the key in it'} for TLS: {why}") from None
        self._loaded, self.expires_at = text, leaf.not_valid_after_utc.timestamp()
        # An issuer of short-lived certificates renews with a third of their life left, and that is no cause for alarm.
        life = self.expires_at - leaf.not_valid_before_utc.timestamp()
        self._warns_from = self.expires_at - min(_NOTICE_SECONDS, life / 4)
        return True

    async def follow(self) -> None:
        told, told_at = "", 0.0
        while True:
            try:
                if self.reload():
                    logger.info("certificate renewed", extra={"expires": format_time(int(self.expires_at * 1000))})
                problem = self.warning()
            except MusterError as error:
                problem = str(error)
            if problem and (problem != told or time.monotonic() > told_at + _REMIND_SECONDS):
                logger.warning("the certificate needs attention", extra={"reason": problem})
                told_at = time.monotonic()
            told = problem
            await asyncio.sleep(_CHECK_SECONDS)
