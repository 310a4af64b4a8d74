"""The HTTP calls on a model's prediction log and its outcomes."""

from yoto_client.http.session import PATIENT, Session, route
from yoto_spec.api.management import OutcomesReply
from yoto_spec.model.monitoring import Logging, Monitoring


class MonitoringCalls(Session):
    def start_logging(
        self,
        name: str,
        id_column: str | None = None,
        *,
        retention_days: int | None = None,
        window: int | None = None,
    ) -> Logging:
        """Log every predicted row that has an id in a column of its inputs, by default `id`."""
        given = {"id_column": id_column, "retention_days": retention_days, "window": window}
        body = {key: value for key, value in given.items() if value is not None}
        return self._ask(Logging, "PUT", route("models", name, "logging"), body)

    def stop_logging(self, name: str) -> None:
        self._send("DELETE", route("models", name, "logging"))

    def logged_predictions(self, name: str, limit: int | None = None) -> bytes:
        """The newest logged predictions, as a Parquet file."""
        return self._send(
            "GET", route("models", name, "predictions"), params={"limit": limit}, timeout=PATIENT
        )

    def post_outcomes(self, name: str, outcomes: object) -> int:
        """Say what really happened. `outcomes` is `{column: values}`, rows or a data frame, with the ids."""
        from yoto_client.inputs import columns_of  # it imports numpy and protobuf, which are slow to load

        body = {"outcomes": _without_nan(columns_of(outcomes))}
        return self._ask(OutcomesReply, "POST", route("models", name, "outcomes"), body, timeout=PATIENT).rows

    def monitor(self, name: str) -> Monitoring:
        """Measure the goal presets on the newest outcomes now, and move those that follow them."""
        return self._ask(Monitoring, "POST", route("models", name, "monitoring"), timeout=PATIENT)

    def monitoring(self, name: str) -> Monitoring:
        """The last measurement. The server makes one every hour."""
        return self._ask(Monitoring, "GET", route("models", name, "monitoring"))


def _without_nan(value: object) -> object:
    """Columns or rows with None for each NaN, which JSON lacks."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _without_nan(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(_without_nan, value))
    return None if isinstance(value, float) and value != value else value
