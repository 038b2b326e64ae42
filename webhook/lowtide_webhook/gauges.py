"""Gauges under Lowtide's prefix."""

from prometheus_client.core import GaugeMetricFamily, Metric


def gauge(name: str, text: str, value: float | None) -> Metric:
    """Without a value it has no sample."""
    return GaugeMetricFamily(f"lowtide_{name}", text, value)


def gauge_by(label: str, name: str, text: str, values: dict[str, float]) -> Metric:
    family = GaugeMetricFamily(f"lowtide_{name}", text, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family
