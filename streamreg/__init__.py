"""Online regression and classification on streams.

The names here load when first used, so that the command line starts quickly.
"""

import pkgutil
from typing import TYPE_CHECKING

from streamreg import fork  # noqa: F401 (it notes which process this is)
from streamreg.errors import StreamregError

if TYPE_CHECKING:
    from streamreg.live_model import LiveModel
    from streamreg.notebook import backtest
    from streamreg.offline.fit import fit
    from streamreg.offline.replay import replay
    from streamreg.producer import Producer
    from streamreg.saved_model import load
    from streamreg.subscriber import subscribe

_HOMES = {
    "LiveModel": "live_model",
    "Producer": "producer",
    "backtest": "notebook",
    "fit": "offline.fit",
    "load": "saved_model",
    "replay": "offline.replay",
    "subscribe": "subscriber",
}
__all__ = [
    "LiveModel",
    "Producer",
    "StreamregError",
    "backtest",
    "fit",
    "load",
    "replay",
    "subscribe",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'streamreg' has no attribute {name!r}")
        return pkgutil.resolve_name(f"streamreg.{_HOMES[name]}:{name}")
