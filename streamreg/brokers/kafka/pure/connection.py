"""Makes kafka-python's clients, and translates what they raise."""

import logging
import re
import ssl
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from kafka import errors
from kafka.net.compat import KafkaNetClient
from kafka.net.manager import KafkaConnectionManager
from kafka.net.selector import NetworkSelector

from streamreg.brokers.kafka.errors import explain, tls_failed, unreachable
from streamreg.brokers.kafka.pure.config import arguments
from streamreg.brokers.kafka.settings import REACH_SECONDS, KafkaSettings, client_log
from streamreg.brokers.protocol import BrokerError

_CODE = re.compile(r"\[Error (-?\d+)\]")


class Connector:
    def __init__(self, settings: KafkaSettings) -> None:
        self.settings = settings
        self._given = arguments(settings)
        client_log()
        # At DEBUG these print each request, the one that holds the password too.
        for name in "kafka.protocol.parser", "kafka.net.connection":
            logging.getLogger(name).setLevel(max(logging.INFO, client_log().level))

    def make(self, kind: type, **defaults: Any) -> Any:
        """The user's properties win over `defaults`: those that must not are already refused."""
        config = {
            "bootstrap_servers": self.settings.servers.split(","),
            "bootstrap_timeout_ms": 1000 * REACH_SECONDS,
            "request_timeout_ms": int(1000 * self.settings.timeout),
            "metrics_enabled": False,
            "kafka_client": _net_client,
        }
        config |= defaults | self._given
        if provider := self._given.get("sasl_oauth_token_provider"):
            provider.tokens.current()  # here, where a failure can say why
        known = kind.DEFAULT_CONFIG  # type: ignore[attr-defined]
        try:
            return kind(**{name: value for name, value in config.items() if name in known})
        except errors.RetriableError as error:
            if _tls_refusal(error):
                raise tls_failed(self.settings, str(error)) from None
            raise unreachable(self.settings, str(error)) from None
        except errors.InvalidReceiveError as error:  # it speaks TLS, or is not Kafka
            raise BrokerError(str(unreachable(self.settings, str(error)))) from None
        except (errors.KafkaError, ValueError, RuntimeError) as error:
            raise self.explain("connect", error) from None

    @contextmanager
    def errors(self, doing: str) -> Iterator[None]:
        try:
            yield
        except (errors.KafkaError, RuntimeError) as error:
            raise self.explain(doing, error) from None

    def explain(self, doing: str, error: Exception) -> BrokerError:
        # Often the broker's code survives only in the text of a plain KafkaError.
        codes = [int(code) for code in _CODE.findall(str(error))]
        code = next((code for code in codes if code), None)
        if isinstance(error, errors.CommitFailedError):
            code = errors.IllegalGenerationError.errno
        kind = type(error) if code is None else errors.for_code(code)
        # The last three are a client's complaints about a state that an outage has left it in.
        passing = issubclass(kind, errors.RetriableError) or kind in (
            errors.KafkaError,
            errors.IllegalStateError,
            RuntimeError,
        )
        return explain(self.settings, doing, code, str(error), passing=passing)


def _tls_refusal(error: BaseException) -> bool:
    """A peer that merely hangs up may be a broker that is restarting."""
    return any(
        isinstance(cause, ssl.SSLError)
        and not isinstance(cause, ssl.SSLEOFError | ssl.SSLZeroReturnError | ssl.SSLSyscallError)
        for cause in (error.__context__, *error.args)
    )


def _net_client(**config: Any) -> KafkaNetClient:
    net = NetworkSelector(**config)
    return KafkaNetClient(net=net, manager=_Manager(net, **config))


class _Manager(KafkaConnectionManager):
    def __init__(self, net: NetworkSelector, **config: Any) -> None:
        super().__init__(net, **config)
        self._last_failure: Exception | None = None
        # The clients take this setting, but never pass it on.
        self.cluster.config["allow_auto_create_topics"] = False
        self.cluster._refresh_loop = partial(self._keep_refreshing, self.cluster._refresh_loop)

    def bootstrap(self, timeout_ms: float | None = None, refresh: bool = True) -> None:
        """Raise the cause, not a bare time-out, and leave no thread behind."""
        try:
            super().bootstrap(timeout_ms, refresh)
        except BaseException as error:
            cause = self._last_failure if isinstance(error, errors.KafkaTimeoutError) else None
            self._net.stop()
            self.close()
            self._net.close()
            if cause is None:
                raise
        else:
            return
        raise cause

    def refresh(self) -> None:
        """Fetch metadata now. Left alone, the client does so 0.1 s after it has started."""
        with suppress(errors.KafkaError):  # it goes on trying by itself
            self.run(self.cluster.refresh_metadata)

    async def _keep_refreshing(self, loop: Callable[[], Any]) -> None:
        """The client's loop ends for good if it waits for another's refresh, and that fails."""
        while not self.cluster.closed:
            try:
                await loop()
            except errors.KafkaError:
                if not self.bootstrapped:
                    raise

    def get_connection(self, *args: Any, **options: Any) -> Any:
        if self.bootstrapped:
            return super().get_connection(*args, **options)
        # The bootstrap would go on trying a wrong password until its time was up.
        failure = self._last_failure
        if failure and (not isinstance(failure, errors.RetriableError) or _tls_refusal(failure)):
            raise failure
        connection = super().get_connection(*args, **options)
        connection.init_future.add_errback(lambda error: setattr(self, "_last_failure", error))
        return connection

    async def _build_transport(self, node: Any, timeout_at: float) -> Any:
        """The TLS handshake has no time-out of its own."""
        building = self.call_soon(super()._build_transport, node, timeout_at)
        transport = await self.wait_for(building, 1000 * max(0, timeout_at - time.monotonic()))
        transport._sock_recv = partial(_data_before_error, transport._sock_recv)
        return transport


def _data_before_error(receive: Callable[[], tuple[bytes, Any]]) -> tuple[bytes, Any]:
    """The client would drop a broker's last words, such as why it hangs up.

    A closed socket stays readable, so the next read finds the error again.
    """
    data, error = receive()
    return data, None if data else error
