import os
import re
from importlib.util import find_spec
from typing import Annotated

from typer import Option

from t2t.cli import lines
from t2t.cli.arguments import Base, Beam, From, Model, Precision, Prompt, To
from t2t.errors import UserError, install_hint

_NEEDED = "fastapi", "prometheus_client", "python_multipart", "uvicorn"


def serve(
    model: Model,
    host: Annotated[
        str, Option(help="The address to listen on. 0.0.0.0 lets other machines connect.")
    ] = "127.0.0.1",
    port: Annotated[
        int, Option(min=0, max=65535, help="The port to listen on. 0 takes any free port.")
    ] = 5000,
    source_lang: From = None,
    target_lang: To = None,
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
) -> None:
    """Serve a model over HTTP, in LibreTranslate's protocol, with a page to try it on.

    If T2T_API_KEY is set, requests must give it as api_key.

    Example: t2t serve runs/demo --port 8080
    """
    if not all(map(find_spec, _NEEDED)):
        raise UserError(f"Serving needs the extra serve.\n{install_hint('serve')}")
    if (api_key := os.environ.get("T2T_API_KEY")) == "":
        raise UserError("T2T_API_KEY is empty. Give it a key, or unset it to let everyone in.")
    origins = [origin.rstrip("/").lower() for origin in cors or ()]
    for origin in origins:
        if not re.fullmatch(r"\*|null|[a-z][a-z\d+.-]*://[^/\s,]+", origin):
            raise UserError(
                f"--cors is {origin!r}. Give an origin such as https://example.org, or *."
            )

    from t2t.serve.request_parser import RequestParser
    from t2t.serve.running import Server, listen
    from t2t.serve.service import Service

    with listen(host, port) as listener:
        service = Service(
            lines.load([model], source_lang, target_lang, base, precision, prompt),
            beam,
            max_requests,
        )
        Server(
            service, RequestParser(max_characters, api_key), listener, origins
        ).run_until_signal()
