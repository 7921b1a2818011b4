"""`mmi-nat serve`."""

from argparse import ArgumentParser, Namespace

from fairseq_mmi_nat import __version__
from fairseq_mmi_nat.cli.arguments import add_file, add_model, add_system, whole
from fairseq_mmi_nat.decoding.command_line import parse_flags
from fairseq_mmi_nat.errors import import_extra
from fairseq_mmi_nat.run.opening import CHAT_MODEL, open_model
from fairseq_mmi_nat.service.access import KEY_VARIABLE, listen, read_key


def add_serve(parser: ArgumentParser) -> None:
    add_model(parser)
    add_system(parser)
    add = parser.add_argument
    add("--host", default="127.0.0.1", help="address to listen on; all but loopback need a key")
    add("--port", type=whole, default=8000, help="port to listen on; 0 takes a free one")
    add_file(
        parser,
        "--api-key-file",
        f"file with the key that callers must send, which ${KEY_VARIABLE} can hold instead",
    )


def run_serve(args: Namespace) -> None:
    for module in ("fastapi", "fastapi_offline", "uvicorn"):
        import_extra(module, "serve")
    from fairseq_mmi_nat.service.app import Settings
    from fairseq_mmi_nat.service.server import serve

    flags = {"threads": args.threads} | parse_flags(args.flags)
    path = (args.run or CHAT_MODEL).resolve()
    name = path.name if path.is_dir() else path.stem
    settings = Settings(name, __version__, read_key(args.api_key_file))
    # The port comes first, so that nobody waits for a model only to learn that it is taken.
    with listen(args.host, args.port, settings.key) as listener:
        serve(open_model(args.run, args.system, flags), listener, settings)
