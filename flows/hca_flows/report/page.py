"""Self-contained HTML pages."""

from base64 import b64encode
from typing import Any

from hca_core.metrics.scores import LOWER_IS_BETTER
from hca_flows.report.tables import is_best
from hca_flows.summary import HEADLINE


def render_page(template: str, **values: Any) -> bytes:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("hca_flows.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(titles=HEADLINE, lower_is_better=LOWER_IS_BETTER, is_best=is_best)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment.get_template(template).render(**values).encode(errors="replace")


def data_uri(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{b64encode(content).decode()}"


def svg_uri(content: bytes) -> str:
    return data_uri("image/svg+xml", content)
