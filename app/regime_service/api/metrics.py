"""Prometheus metrics."""

from collections.abc import Iterator
from datetime import datetime
from functools import lru_cache
from typing import get_args

from prometheus_client import CollectorRegistry, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from regime_service.api.cache.cached_model import CachedModel
from regime_service.api.context import ApiContext
from regime_service.schemas import JobKind
from regimes.filtering.causal_filter import VALUE_AT_RISK_LEVEL
lazy from regimes.evaluation.validation.coverage import run_kupiec_test

# For each gauge, its help text and any label other than `model`.
_MODEL_GAUGES = {
    "probability": ("Filtered probability of each state", "state"),
    "signal": ("1 for the state that the signal is in", "state"),
    "signal_level": ("The signal's risk rank, from 0 for the safest regime to 1 for stress, bear or high",),
    "status": ("1 for the model's status", "status"),
    "stale": ("1 when prices are overdue",),
    "valid_until_timestamp_seconds": ("When the current answer becomes stale",),
    "input_late": ("1 when a secondary input is overdue", "input"),
    "out_of_range": ("1 when recent data is far outside the training data",),
    "next_volatility": ("Forecast standard deviation of the next log return",),
    "model_version": ("The current version",),
    "model_age_seconds": ("Time since the current version was fitted",),
    "held_candidate": ("1 when the newest version is pending approval",),
    "retrain_failed": ("1 when the latest retrain failed",),
    "fetch_failing": ("Number of the model's series whose last fetch failed",),
    "monitoring_alert": ("1 while a sequential test rejects the published forecasts", "test"),
    "scored_forecasts": ("Published forecasts that have been scored",),
    "breach_rate": ("Share of the last 250 published forecasts that breached their 1% value at risk",),
    "breach_p_value": ("Kupiec's test of that share",),
    "qlike": ("QLIKE loss of the last 250 published forecasts",),
    "baseline_qlike": ("QLIKE loss of an EWMA on the same bars",),
}
_LATENCY_BUCKETS = (0.0001, 0.00025, 0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10)


def create_metrics_registry(context: ApiContext) -> tuple[CollectorRegistry, Histogram]:
    """Create an app's registry, and its histogram of latency by route and status."""
    registry = CollectorRegistry()
    registry.register(_ServiceCollector(context))
    ProcessCollector(registry=registry)
    name, description = "regimes_request_duration_seconds", "Time until the response starts"
    return registry, Histogram(name, description, ["route", "status"], registry=registry, buckets=_LATENCY_BUCKETS)


class _ServiceCollector(Collector):
    """Reads the state cache at each scrape, so that staleness is evaluated at that instant."""

    def __init__(self, context: ApiContext) -> None:
        self._context = context

    def collect(self) -> Iterator[Metric]:
        cache, now = self._context.state_cache, self._context.get_current_time()
        gauges = {
            name: GaugeMetricFamily(f"regimes_{name}", description, labels=["model", *labels])
            for name, (description, *labels) in _MODEL_GAUGES.items()
        }
        for model in cache.models.values():
            for name, value, *labels in _generate_model_samples(model, now):
                gauges[name].add_metric([model.name, *labels], value)
        yield from gauges.values()
        failures = CounterMetricFamily("regimes_job_failures", "Jobs that have failed", labels=["kind"])
        unfinished = GaugeMetricFamily("regimes_jobs", "Unfinished jobs", labels=["kind", "state"])
        for kind in get_args(JobKind):
            failures.add_metric([kind], cache.job_counts.get((kind, "failed"), 0))
            for state in ("queued", "running"):
                unfinished.add_metric([kind, state], cache.job_counts.get((kind, state), 0))
        yield from (failures, unfinished)
        yield GaugeMetricFamily(
            "regimes_webhooks_failing", "Webhooks whose last attempt failed", cache.failing_webhook_count
        )
        yield GaugeMetricFamily("regimes_database_up", "1 when the last poll succeeded", cache.is_database_up)
        database = self._context.database
        yield CounterMetricFamily(
            "regimes_write_failures",
            "Writes that the database refused, as on a full disk",
            database.write_failure_count,
        )
        if (free_bytes := database.get_free_bytes()) is not None:
            yield GaugeMetricFamily("regimes_disk_free_bytes", "Free space on the SQLite database's disk", free_bytes)
        yield GaugeMetricFamily("regimes_open_streams", "Open event streams", self._context.open_stream_count)


def _generate_model_samples(model: CachedModel, now: datetime) -> Iterator[tuple[str, float, *tuple[str, ...]]]:
    """Yield the gauge name, value and label values of each sample."""
    state = model.get_state_at(now)
    yield "status", 1, state.status
    yield "retrain_failed", state.job is not None and state.job.state == "failed"
    yield "stale", state.status == "stale"
    yield "held_candidate", state.held is not None
    yield "fetch_failing", len(state.fetch_errors)
    if model.current is None:
        return
    answer, version = model.current.answer, model.current.version
    yield "model_version", version.version
    yield "model_age_seconds", (now - version.created_at).total_seconds()
    yield from _generate_monitoring_samples(model)
    if answer.valid_until:
        yield "valid_until_timestamp_seconds", answer.valid_until.timestamp()
    for name in version.spec.all_inputs:
        yield "input_late", answer.inputs[name].late, name
    # Omitting a stale answer's values leaves a gap in a chart, rather than a flat line that looks current.
    if state.status != "stale":
        yield "out_of_range", answer.novelty.out_of_range
        if answer.next_volatility is not None:
            yield "next_volatility", answer.next_volatility
        rank = version.risk_order.index(version.states.index(answer.signal))
        yield "signal_level", rank / (len(version.states) - 1)
        for name, probability in answer.probabilities.items():
            yield "probability", probability, name
            yield "signal", name == answer.signal, name


def _generate_monitoring_samples(model: CachedModel) -> Iterator[tuple[str, float, *tuple[str, ...]]]:
    state, recent = model.monitor_summary
    yield "scored_forecasts", state.scored_count
    yield "monitoring_alert", state.tests.alert is not None, state.tests.alert or ""
    if recent.forecast_count:
        yield "breach_p_value", _compute_breach_p_value(recent.breach_count, recent.forecast_count)
        yield from ((name, getattr(recent, name)) for name in ("breach_rate", "qlike", "baseline_qlike"))


@lru_cache(maxsize=4096)
def _compute_breach_p_value(breach_count: int, forecast_count: int) -> float:
    return run_kupiec_test(breach_count, forecast_count, VALUE_AT_RISK_LEVEL).p_value
