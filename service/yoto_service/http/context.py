"""FastAPI dependencies of the management routes: the shared context, the caller, and paging."""

from collections.abc import Mapping
from typing import Annotated, NamedTuple

from fastapi import Depends, Query, Request

from yoto_service.http.middleware import caller_of
from yoto_service.management.context import Context as Context
from yoto_spec.schema import M, Page
from yoto_store.paging import page


class Window(NamedTuple):
    """The part of a collection that a request asks for."""

    cursor: str | None
    limit: int

    def of(self, members: Mapping[str, M]) -> Page[M]:
        """The page of a collection that is all in memory, in the order of its keys."""
        return page((key for key in sorted(members) if key > (self.cursor or "")), self.limit, members.get)

    def of_numbered(self, members: Mapping[int, M]) -> Page[M]:
        return self.of({f"{number:08}": member for number, member in members.items()})


async def _context(request: Request) -> Context:
    context: Context = request.app.state.context
    return context


async def _caller(request: Request) -> str:
    return caller_of(request)


async def _window(cursor: str | None = None, limit: Annotated[int, Query(ge=1, le=1000)] = 100) -> Window:
    return Window(cursor, limit)


Api = Annotated[Context, Depends(_context)]
Caller = Annotated[str, Depends(_caller)]
Paging = Annotated[Window, Depends(_window)]
