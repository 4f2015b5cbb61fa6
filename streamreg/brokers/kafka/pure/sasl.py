"""OAuth and MSK's IAM on kafka-python, which hides a failure of either behind a time-out."""

from collections.abc import Callable

from kafka import errors
from kafka.net.sasl.oauth import AbstractTokenProvider

from streamreg.brokers import web
from streamreg.brokers.kafka import oauth
from streamreg.brokers.kafka.settings import KafkaSettings
from streamreg.brokers.protocol import BrokerError, Unavailable


class TokenProvider(AbstractTokenProvider):
    """From the properties that librdkafka takes, or from its `oauth_cb`."""

    def __init__(self, settings: KafkaSettings) -> None:
        given = settings.properties
        self._extensions = oauth.extensions(given)
        if callback := settings.oauth_callback:
            source = self._from_callback(callback, given.get(f"{oauth.PREFIX}config", ""))
        else:
            source = oauth.grant(given)
        self.tokens = web.Tokens(source)

    def token(self) -> str:
        """On the client's own thread, which tries again after a failed connection."""
        try:
            return self.tokens.current()
        except BrokerError as error:
            raise errors.KafkaConnectionError(str(error)) from None

    def extensions(self) -> dict[str, str]:
        return self._extensions

    def _from_callback(self, callback: Callable[[str], tuple], config: str) -> web.TokenSource:
        def fetch() -> tuple[str, float]:
            try:
                token, expiry, *rest = callback(config)
            except Exception as error:
                raise Unavailable(f"oauth_cb raised {type(error).__name__}") from error
            self._extensions |= rest[1] if rest[1:] else {}
            return token, expiry

        return fetch


def require_aws_identity() -> None:
    try:
        from botocore.exceptions import BotoCoreError
        from botocore.session import Session
    except ModuleNotFoundError:
        raise BrokerError("AWS_MSK_IAM needs the aws extra: pip install 'streamreg[aws]'") from None
    try:
        if not (session := Session()).get_config_variable("region"):
            raise BrokerError("AWS_MSK_IAM needs the cluster's region: set AWS_DEFAULT_REGION")
        if not session.get_credentials():
            raise BrokerError("AWS_MSK_IAM finds no AWS credentials: set a profile, a role or keys")
    except BotoCoreError as error:
        raise BrokerError(f"AWS_MSK_IAM cannot load the AWS credentials: {error}") from None
