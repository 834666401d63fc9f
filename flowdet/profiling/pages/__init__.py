"""The styles and scripts of profile.html and the dashboard. Both are one file that fetches nothing."""

import base64
import hashlib
from html import escape
from importlib import resources


def asset(name: str, package: str = __name__) -> str:
    return resources.files(package).joinpath(name).read_text(encoding="utf-8")


def card(title: str, content: str, hint: str = "", name: str = "") -> str:
    """`title`, `content` and `hint` are HTML, and `name` is the element's id."""
    heading = f'<div class="title"><h2>{title}</h2><span class="hint">{hint}</span></div>'
    attributes = f" id={name}" if name else ""
    return f'<section class="card"{attributes}>{heading}{content}</section>'


def page(title: str, body: str, script: str, style: str) -> str:
    """The Content-Security-Policy allows only this script, so an unescaped name could run no code."""
    code = asset("common.js") + script
    style = asset("style.css") + style
    digest = base64.b64encode(hashlib.sha256(code.encode()).digest()).decode()
    policy = (
        f"default-src 'none'; script-src 'sha256-{digest}'; style-src 'unsafe-inline'; "
        "img-src 'self' data: blob:; media-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'"
    )
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<link rel="icon" href="data:,"><title>{escape(title)}</title>\n'
        f"<style>{style}</style></head>\n<body>{body}\n<script>{code}</script></body></html>\n"
    )
