"""The `yoto` command. Most of a short command's time goes on imports, so it makes only those it needs."""

import gc
import sys
from typing import Any


def main() -> None:
    # httpx would import a command line of its own, with click and pygments.
    modules: dict[str, Any] = sys.modules
    modules.setdefault("httpx._main", None)
    gc.disable()  # imports make many objects and no garbage
    from yoto_cli.app import build_app, run

    app = build_app(*sys.argv[1:2])
    gc.freeze()
    gc.enable()
    run(app)
