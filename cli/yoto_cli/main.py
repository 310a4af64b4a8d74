"""The `yoto` command. Most of a short command's time goes on imports, so it makes only those it needs."""

import gc
import sys


def main() -> None:
    gc.disable()  # imports make many objects and no garbage
    from yoto_cli.app import build_app, run

    app = build_app(*sys.argv[1:2])
    gc.freeze()
    gc.enable()
    run(app)
