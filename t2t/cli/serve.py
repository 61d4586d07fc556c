"""The command `t2t serve`."""

import os
import re
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from t2t.cli import lines
from t2t.cli.arguments import (
    MODEL_HELP,
    Base,
    Beam,
    From,
    GlossaryFile,
    Plugins,
    Precision,
    Prompt,
    To,
)
from t2t.errors import UserError, install_hint

_REQUIRED_MODULES = "fastapi", "prometheus_client", "python_multipart", "uvicorn"


def serve(
    models: Annotated[
        list[Path],
        Argument(
            metavar="MODEL...", help=f"{MODEL_HELP} Among several, a request's languages choose."
        ),
    ],
    host: Annotated[
        str, Option(help="The address to listen on. 0.0.0.0 lets other machines connect.")
    ] = "127.0.0.1",
    port: Annotated[
        int, Option(min=0, max=65535, help="The port to listen on. 0 takes any free port.")
    ] = 5000,
    source_lang: From = None,
    target_lang: To = None,
    glossary: GlossaryFile = None,
    beam: Beam = None,
    max_requests: Annotated[
        int,
        Option(
            min=1, help="The most requests being processed at a time. Further ones get HTTP 429."
        ),
    ] = 128,
    max_characters: Annotated[
        int, Option(min=1, help="The most characters in one request. A longer one gets HTTP 413.")
    ] = 10_000,
    max_file_bytes: Annotated[
        int, Option(min=1, help="The largest file to translate. A larger one gets HTTP 413.")
    ] = 1_000_000,
    cors: Annotated[
        list[str] | None,
        Option(
            metavar="ORIGIN",
            help="A web site whose pages may call the server, or * for all. Repeat it for several.",
        ),
    ] = None,
    base: Base = None,
    precision: Precision = "auto",
    prompt: Prompt = None,
    plugins: Plugins = None,
) -> None:
    """Serve models over HTTP, in LibreTranslate's protocol, with a page to try them on.

    If T2T_API_KEY is set, requests must give it as api_key.

    Example: t2t serve runs/demo --port 8080
    """
    if not all(map(find_spec, _REQUIRED_MODULES)):
        raise UserError(f"Serving needs the extra serve.\n{install_hint('serve')}")
    if (api_key := os.environ.get("T2T_API_KEY")) == "":
        raise UserError("T2T_API_KEY is empty. Set it to a key, or unset it to need no key.")
    origins = [origin.rstrip("/").lower() for origin in cors or ()]
    for origin in origins:
        if not re.fullmatch(r"\*|null|[a-z][a-z\d+.-]*://[^/\s,]+", origin):
            raise UserError(
                f"--cors is {origin!r}. Give an origin such as https://example.org, or *."
            )

    from t2t.inference.loading import plugin_of_each
    from t2t.serve.server import Server, listen

    with listen(host, port) as listener:  # Bind first, to report a busy port before loading.
        loading = source_lang, target_lang, base, precision, prompt
        loaded = [
            lines.load([model], *loading, plugin, is_beside_plugins=bool(plugins))
            for model, plugin in zip(models, plugin_of_each(models, plugins), strict=True)
        ]
        Server(
            loaded,
            listener,
            max_requests=max_requests,
            max_characters=max_characters,
            max_file_bytes=max_file_bytes,
            beam=beam,
            glossary=glossary,
            api_key=api_key,
            origins=origins,
        ).run_until_signal()
