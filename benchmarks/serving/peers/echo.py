"""A grpcio server that answers each call with its request: the most that any server on grpc.aio can do."""

import json
import os
from typing import Any

import grpc
import uvloop


async def echo(request: bytes, _context: object) -> bytes:
    return request


async def serve(port: int) -> None:
    methods: dict[str, Any] = {"Predict": grpc.unary_unary_rpc_method_handler(echo)}
    server = grpc.aio.server()
    server.add_registered_method_handlers("yoto.v1.Inference", methods)
    server.add_insecure_port(f"127.0.0.1:{port}")
    await server.start()
    await server.wait_for_termination()


if __name__ == "__main__":
    uvloop.run(serve(json.loads(os.environ["PEER"])["grpc"]))
