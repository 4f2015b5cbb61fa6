"""One HTML document with everything in it, under a policy that lets it load nothing else."""

import base64
import hashlib
from importlib import resources

import msgspec
from plotly.offline import get_plotlyjs

from streamreg.views.layout import Page


def document(page: Page | None) -> bytes:
    """Without a `page`, the document keeps asking its own server for one."""
    scripts = _asset("page.js"), get_plotlyjs()  # so that the text need not wait for Plotly
    policy = [
        "default-src 'none'",
        f"script-src {' '.join(map(_digest, scripts))}",
        "style-src 'unsafe-inline'",  # Plotly styles its elements directly
        "img-src data:",
        "base-uri 'none'",
        "form-action 'none'",
        *([] if page else ["connect-src 'self'"]),
    ]
    return (
        _asset("page.html")
        .format(
            policy="; ".join(policy),
            style=_asset("page.css"),
            # With no "<" in it, no text can end the element that holds it.
            data=msgspec.json.encode(page).decode().replace("<", "\\u003c"),
            scripts="".join(f"<script>{script}</script>" for script in scripts),
        )
        .encode()
    )


def _asset(name: str) -> str:
    return (resources.files("streamreg.views") / "assets" / name).read_text(encoding="utf-8")


def _digest(script: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}'"
