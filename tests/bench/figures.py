"""How the benchmarks write their figures."""

import statistics


def spread(values, unit, digits):
    low, median, high = (f"{f(values):.{digits}f}" for f in (min, statistics.median, max))
    return f"{median}{unit} ({low} to {high})"


def milliseconds(seconds):
    return spread([1e3 * each for each in seconds], " ms", 1)


def ratios_of(numerators, denominators):
    return [a / b for a, b in zip(numerators, denominators, strict=True)]


def verdict(target, met):
    return f", target {target}: {'met' if met else 'MISSED'}"
