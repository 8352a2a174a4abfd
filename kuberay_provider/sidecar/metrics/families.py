"""Metric families that are filled in when scraped."""

from collections.abc import Mapping, Sequence

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

PREFIX = "kuberay_provider_"
Values = Mapping[tuple[str, ...], float]  # by the values of the labels


def gauge(name: str, summary: str, labels: Sequence[str], values: Values) -> GaugeMetricFamily:
    family = GaugeMetricFamily(PREFIX + name, summary, labels=labels)
    for key, value in values.items():
        family.add_metric(key, value)
    return family


def counter(name: str, summary: str, labels: Sequence[str], values: Values) -> CounterMetricFamily:
    family = CounterMetricFamily(PREFIX + name, summary, labels=labels)
    for key, value in values.items():
        family.add_metric(key, value)
    return family
