"""Checking a version against separate models at fixed λ."""

from fastapi import APIRouter, Response

from yoto_service.http.context import Api, Paging
from yoto_spec.model.audits import Audit, AuditSpec
from yoto_spec.schema import Page
from yoto_store.paging import page

router = APIRouter(prefix="/v1/models/{ref}", tags=["assessment"])


@router.post("/audit", status_code=202)
def start_audit(api: Api, ref: str, response: Response, body: AuditSpec | None = None) -> Audit:
    """Queue a fixed-λ job at each of some λ. The same call again queues only those that have no result."""
    audit = api.audits(ref).start(
        body or AuditSpec(), api.jobs, lambda spec: api.intake.needs(api.intake.pin(spec))
    )
    response.headers["Location"] = f"/v1/models/{audit.model}@{audit.version}/audits/{audit.id}"
    return audit


@router.get("/audits")
def list_audits(api: Api, ref: str, window: Paging) -> Page[Audit]:
    audits = api.audits(ref)
    later = (audit for audit in audits.ids() if audit > (window.cursor or ""))
    return page(later, window.limit, lambda audit: audits.get(audit, api.jobs))


@router.get("/audits/{id}")
def get_audit(api: Api, ref: str, id: str) -> Audit:
    """Each job's progress, and the gap at each λ that has been measured."""
    return api.audits(ref).get(id, api.jobs)
