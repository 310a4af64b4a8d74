"""Replies on the routes where speed counts."""

from fastapi import Response

from yoto_service.base.json_text import dump_json


class JsonReply(Response):
    media_type = "application/json"

    def render(self, content: object) -> bytes:
        return dump_json(content)
