"""The forms that a body takes: JSON, written quickly, and protobuf."""

from fastapi import Response

from yoto_service.base.json_text import dump_json

PROTOBUF = "application/x-protobuf"


def is_protobuf(headers: dict[bytes, bytes]) -> bool:
    return headers.get(b"content-type") == PROTOBUF.encode()


class JsonReply(Response):
    media_type = "application/json"

    def render(self, content: object) -> bytes:
        return dump_json(content)
