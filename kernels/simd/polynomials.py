"""Fits the polynomials of the vector math functions. It needs mpmath.

python3 kernels/simd/polynomials.py | clang-format >kernels/simd/polynomials.h
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import groupby

import mpmath as mp

Function = Callable[[mp.mpf], mp.mpf]


@dataclass(frozen=True)
class Fit:
    name: str
    comment: str
    target: Function
    weight: Function  # how much an error of the polynomial matters there
    ranges: tuple[tuple[float, float], tuple[float, float]]  # for float32 and float64
    counts: tuple[int, int]  # of coefficients, likewise


FITS = [
    Fit(
        "expm1",
        "e^r - 1 = r + r^2 P(r), for |r| <= ln 2 / 2.",
        lambda r: (mp.expm1(r) - r) / r**2,
        lambda r: abs(r) + 0.01,
        ((-0.347, 0.347), (-0.347, 0.347)),
        (5, 10),
    ),
    Fit(
        "exp2",
        "2^r = 1 + r P(r), for |r| <= 1/2.",
        lambda r: (2**r - 1) / r,
        lambda r: (abs(r) + 0.01) / 2**r,
        ((-0.5, 0.5), (-0.5, 0.5)),
        (5, 11),
    ),
    Fit(
        "log",
        "ln((1 + s) / (1 - s)) = 2 s + s^3 P(s^2), for |s| <= 3 - 2 sqrt(2).",
        lambda z: (2 * mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - 2) / z,
        lambda z: z / 2,
        ((0, 0.0295), (0, 0.0295)),
        (3, 7),
    ),
    Fit(
        "sin",
        "sin r = r + r^3 P(r^2), for |r| <= pi / 2.",
        lambda z: (mp.sin(mp.sqrt(z)) / mp.sqrt(z) - 1) / z,
        lambda z: z * mp.sqrt(z) / mp.sin(mp.sqrt(z)),
        ((0, 2.468), (0, 2.468)),
        (4, 8),
    ),
    Fit(
        "atan",
        "atan t = t + t^3 P(t^2), for |t| <= 1.",
        lambda z: (mp.atan(mp.sqrt(z)) / mp.sqrt(z) - 1) / z,
        lambda z: z * mp.sqrt(z) / mp.atan(mp.sqrt(z)),
        ((0, 1), (0, 1)),
        (8, 18),
    ),
    Fit(
        "erfc",
        "ln erfc(a) = a P(a), for a from 0 to 4, or to 6 in float64.",
        lambda a: mp.log(mp.erfc(a)) / a,
        lambda a: a * (mp.erfc(a) + 1e-6) / mp.erf(a),
        ((0, 4), (0, 6)),
        (8, 21),
    ),
    Fit(
        "normal_tail",
        "log2 of the normal distribution at -a is a P(a) - 1, for a up to 6, or 8.5 in float64.",
        lambda a: (mp.log(mp.ncdf(-a), 2) + 1) / a,
        lambda a: a * (mp.ncdf(-a) + 1e-5),
        ((0, 6), (0, 8.5)),
        (7, 21),
    ),
]


def minimax(fit: Fit, low: float, high: float, count: int) -> tuple[list[mp.mpf], mp.mpf]:
    """Remez's exchange on a grid. Gives the coefficients from power 0 up, and the error."""
    points = 600
    grid = [low + (high - low) * mp.sin(mp.pi / 2 * (i + 0.5) / points) ** 2 for i in range(points)]
    targets, weights = [fit.target(x) for x in grid], [fit.weight(x) for x in grid]
    nodes = [(2 * i + 1) * points // (2 * count + 2) for i in range(count + 1)]
    for _ in range(15):
        rows = [
            [grid[node] ** power for power in range(count)] + [(-1) ** i / weights[node]]
            for i, node in enumerate(nodes)
        ]
        coefficients = list(mp.lu_solve(rows, [targets[node] for node in nodes]))[:count]
        errors = [
            (mp.polyval(coefficients[::-1], x) - target) * weight
            for x, target, weight in zip(grid, targets, weights, strict=True)
        ]
        runs = groupby(enumerate(errors), lambda point: point[1] > 0)
        nodes = [max(run, key=lambda point: abs(point[1]))[0] for _, run in runs]
        while len(nodes) > count + 1:
            nodes.pop(0 if abs(errors[nodes[0]]) < abs(errors[nodes[-1]]) else -1)
    return coefficients, max(map(abs, errors))


def main() -> None:
    mp.mp.dps = 60
    print("/* Minimax coefficients, from power 0 up. polynomials.py writes this file. */")
    print("#pragma once")
    for fit in FITS:
        print(f"\n/* {fit.comment} */")
        for bits, (low, high), count in zip((32, 64), fit.ranges, fit.counts, strict=True):
            coefficients, error = minimax(fit, low, high, count)
            items = ", ".join(f"{float(c):.{9 if bits == 32 else 17}g}" for c in coefficients)
            print(f"/* The weighted error is {float(error):.1e}. */")
            print(f"static const double {fit.name}_float{bits}[] = {{{items}}};")


if __name__ == "__main__":
    main()
