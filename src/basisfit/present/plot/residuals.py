"""Panels of what the fit leaves over."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from basisfit.core.arrays import Vector
from basisfit.errors import BasisfitError
from basisfit.present.plot.axis import Ruler
from basisfit.present.plot.cloud import Cloud, Placement, error_bars
from basisfit.present.plot.lettering import footnote, legend
from basisfit.present.plot.panel import CURVE, Panel
from basisfit.present.plot.surface import is_surface, residual_map
from basisfit.present.scene import FittedRows, Scene
from basisfit.present.variables import ranks
from basisfit.present.view import LEVEL

LEAST_FOR_TREND, TREND_POINTS = 20, 60

Heights = Callable[[FittedRows], Vector]


def residual_panels(scene: Scene) -> list[Panel]:
    if scene.sample is None:
        raise BasisfitError("a loaded fit has no rows to take residuals from. Give them with data=.")
    weighted = scene.sample.batch.weights is not None
    name = "residual / sigma" if scene.estimate.recipe.sigma else "weighted residual"
    name, fitted = name if weighted else "residual", f"fitted {scene.response}"
    estimate = scene.estimate
    heights: Heights = attrgetter("weighted")
    if estimate.facts.family is not None:
        name, fitted = "quantile residual", f"fitted {replace(scene.view, scale_name='link').label}"
        heights = partial(_quantile_residuals, estimate.dispersion)
    tau = estimate.quantile
    trends = [
        _trend_panel(lambda seen: (seen.fitted, heights(seen)), fitted, name, tau=tau),
        _sequence_panel(scene, heights, name, tau),
    ]
    if tau is not None:  # A quantile assumes nothing of the noise's size or shape.
        return trends
    return [
        *trends,
        _trend_panel(
            lambda seen: (seen.fitted, np.abs(heights(seen))), fitted, f"size of {name}", zero=False
        ),
        _normal_panel(scene, heights(scene.sample), name),
        *([residual_map(scene, heights(scene.sample), name)] if is_surface(scene.view) else []),
    ]


def _quantile_residuals(dispersion: float, seen: FittedRows) -> Vector:
    """They are normal if the family is right, as counts are spread at random over their step (Dunn and Smyth 1996)."""
    from scipy.special import ndtri

    family, batch = seen.family, seen.batch
    assert family is not None
    weights = np.ones(batch.size) if family.is_binary(batch) else batch.full_weights
    each, divisor = family.distribution(seen.means, weights, np.full(batch.size, dispersion or 1e-300))
    y = np.round(batch.y * divisor) if family.discrete else batch.y * divisor
    share = np.random.default_rng([batch.start, 0x5EED]).random(batch.size) if family.discrete else 0.0
    below = each.cdf(y) - (share * each.pmf(y) if family.discrete else 0.0)
    return ndtri(below.clip(1e-15, 1 - 1e-15))


def _trend_panel(
    project: Placement,
    across: str,
    up: str,
    ruler: Ruler | None = None,
    zero: bool = True,
    tau: float | None = None,
) -> Panel:
    def draw(ax: Axes, cloud: Cloud | None) -> None:
        assert cloud is not None
        marks = cloud.draw(ax, ruler)
        if zero:
            ax.axhline(0, color="0.55", linewidth=0.8, linestyle="--", zorder=1.8)
        if len(cloud.x) >= LEAST_FOR_TREND:
            x, y = _local_means(cloud.x, cloud.y, tau)
            (line,) = ax.plot(ruler.drawn(x) if ruler else x, y, color=CURVE, linewidth=1.6, zorder=3)
            marks += [] if tau is None else [(line, f"running {tau:g} quantile")]
        ax.set(xlabel=across, ylabel=up)
        if ruler:
            ruler.mark(ax)
        if marks:
            legend(ax, marks)

    return Panel(f"{up} against {across}", draw, project, ruler is not None and ruler.variable.logarithmic)


def _sequence_panel(scene: Scene, heights: Heights, name: str, tau: float | None) -> Panel:
    """Along the date or the only number, or failing those, in the order of the rows."""
    numbers = [variable for variable in scene.view.variables if not variable.levels]
    axes = [variable for variable in numbers if variable.origin] or numbers
    if len(axes) != 1:
        return _trend_panel(_in_order(scene, heights), "row", name, tau=tau)
    (along,) = axes
    ruler = Ruler(along, scene.span(along))
    return _trend_panel(
        lambda seen: (along.read(seen.batch), heights(seen)), along.label, name, ruler, tau=tau
    )


def _in_order(scene: Scene, height: Heights) -> Placement:
    n = scene.n

    def project(seen: FittedRows) -> tuple[Vector, Vector]:
        # The sample is spread evenly through the rows, and does not say just where each one lay.
        rows = np.linspace(0, n - 1, seen.batch.size) if seen.is_sample else seen.batch.positions()
        return rows + 1.0, height(seen)

    return project


def _normal_panel(scene: Scene, residuals: Vector, name: str) -> Panel:
    def draw(ax: Axes, _: Cloud | None) -> None:
        from scipy.special import ndtri

        ordered = np.sort(residuals)
        expected = ndtri((np.arange(len(ordered)) + 0.5) / len(ordered))
        Cloud(expected, ordered, None, None).draw(ax)
        lower, upper = np.quantile(ordered, [0.25, 0.75])  # The line through the quartiles.
        ends = expected[[0, -1]]
        ax.plot(
            ends, (lower + upper) / 2 + ends * (upper - lower) / (2 * ndtri(0.75)), color=CURVE, linewidth=1.2
        )
        ax.set(xlabel="normal quantile", ylabel=name)
        if scene.streams:
            footnote(ax, f"{len(ordered):,} of {scene.n:,} rows")

    return Panel(f"{name} against the quantiles of a normal distribution", draw)


def agreement_panel(scene: Scene) -> Panel:
    """What the rows say against what the fit says, for a model with too many inputs to draw."""
    label, scale = scene.response, scene.view.scale

    def draw(ax: Axes, cloud: Cloud | None) -> None:
        assert cloud is not None
        marks = cloud.draw(ax, errors=error_bars(scene)) + cloud.draw_shares(ax, scene, scene.view)
        ends = [cloud.x.min(), cloud.x.max()] if cloud.density is None else cloud.density.x[[0, -1]]
        (line,) = ax.plot(ends, ends, color=CURVE, linewidth=1.6, zorder=3)
        ax.set(xlabel=f"fitted {label}", ylabel=label)
        legend(ax, [(line, "perfect agreement"), *marks])

    return Panel(
        f"{label} against its fitted value",
        draw,
        lambda seen: (scale.undone(seen.fitted), seen.observed(scale)),
    )


def constant_panel(scene: Scene) -> Panel:
    """A model with no inputs: its one value across the rows."""

    def draw(ax: Axes, cloud: Cloud | None) -> None:
        marks = [] if cloud is None else cloud.draw(ax, errors=error_bars(scene))
        mean, lower, upper = scene.view.band({})[:, 0]
        line = ax.axhline(mean, color=CURVE, linewidth=1.8, zorder=3)
        entry: tuple[Any, str] = line, "fit"
        if math.isfinite(lower):
            band = ax.axhspan(lower, upper, color=CURVE, alpha=0.24, linewidth=0, zorder=2)
            entry = (band, line), f"fit with {LEVEL:.0%} interval"
        for end in scene.view.band({}, observed=True)[1:, 0] if scene.observed else ():
            ax.axhline(end, color=CURVE, linewidth=0.9, linestyle=":")
        ax.set(xlabel="row", ylabel=scene.response)
        ax.locator_params("x", integer=True)
        legend(ax, [entry, *marks])

    scale = scene.view.scale
    project = None if scene.sample is None else _in_order(scene, lambda seen: seen.observed(scale))
    return Panel(f"{scene.response} in each row", draw, project)


def _local_means(x: Vector, y: Vector, tau: float | None) -> tuple[Vector, Vector]:
    """Means of x and of y under a bell that slides along the ranks of x, so that sparse tails cannot swing them.

    With `tau`, it is that quantile of y.
    """
    width = 0.25 * len(x) ** -0.2
    logs = -0.5 * ((ranks(x) - np.linspace(0, 1, TREND_POINTS)[:, None]) / width) ** 2
    bells = np.exp(logs - logs.max(axis=1, keepdims=True))
    bells /= bells.sum(axis=1, keepdims=True)
    if tau is None:
        return bells @ x, bells @ y
    order = np.argsort(y)
    return bells @ x, y[order][(np.cumsum(bells[:, order], axis=1) >= tau).argmax(axis=1)]
