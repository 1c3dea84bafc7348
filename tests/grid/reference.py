"""The documented objective in dense NumPy, at the sizes, periods, widths and penalties that a fit chose.

Columns are built from their names. Only B-splines, Fourier modes, warps and the choice of centres are taken from
`design_matrix`, since the manual does not say exactly where knots and centres go.
"""

import re
from collections import defaultdict
from itertools import product

import numpy as np
from scipy.linalg import null_space
from scipy.optimize import brentq, lsq_linear, nnls
from scipy.stats import norm

import basisfit as bf
from grid.axes import CUSTOM, LEARNED, POINTS, SEARCHED_RANGE

KERNELS = {
    "gaussian": lambda r: np.exp(-(r**2) / 2),
    "matern52": lambda r: (1 + 5**0.5 * r + 5 * r**2 / 3) * np.exp(-(5**0.5) * r),
    "matern32": lambda r: (1 + 3**0.5 * r) * np.exp(-(3**0.5) * r),
}
#: ψ(u) / u, for a residual of u scales.
ROBUST_WEIGHTS = {
    "squared": np.ones_like,
    "huber": lambda u: 1.345 / np.maximum(abs(u), 1.345),
    "tukey": lambda u: (1 - np.minimum(abs(u) / 4.685, 1) ** 2) ** 2,
}
SMOOTH = re.compile(r"(?:spline|kernel)\(\w\)")


def option(text, name):
    """An option's values in a term's text: none, one, or one for each level."""
    found = re.search(rf'\b{name}=(\[.*?\]|"\w+"|[^,)]+)', text)
    return found[1].strip('[]"').split(", ") if found else []


def spline_size(text):
    """A cubic spline that was sharpened at a feature lists its inner knots in place of k."""
    if k := option(text, "k"):
        return int(k[0])
    return len(option(text, "knots")) + (1 if option(text, "period") else 4) if "knots=" in text else None


class Reference:
    def __init__(self, case, fit):
        self.case, self.fit, self.table = case, fit, case.table()
        table, options = self.table, case.options
        weights = table["s"] ** -2 if "sigma" in options else table["w"] if "weights" in options else 1
        weights = np.broadcast_to(weights, len(table["y"]))
        self.rows = {name: table[name][weights > 0] for name in "xzghy"}
        self.root_weights, self.y = np.sqrt(weights[weights > 0]), self.rows["y"]
        self.margins = [name.split(":") for name in fit.names]
        self.searched = any(term.period_stderr for term in fit.terms)
        self.fitted_rows, self.matrix = self.rows, self.columns(self.rows)
        self.residuals = self.y - fit.predict(self.rows)
        if "sigma_x" in options:
            self.move_to_the_curve(table["sx"])

    def move_to_the_curve(self, sx):
        """Errors in x make least squares on each row's nearest point, with y carried along the tangent."""
        x, sd, moves = self.rows["x"], 1 / self.root_weights, 0.0
        multiple = 1.0  # The variance of y, as a multiple of what sigma says.

        def curve(at):
            return self.fit.predict(self.rows | {"x": at})

        for _ in range(30):
            slopes = (curve(x + moves + 1e-3 * sx) - curve(x + moves - 1e-3 * sx)) / (2e-3 * sx)
            residuals, known = self.y - curve(x + moves) + slopes * moves, (slopes * sx) ** 2
            if re.search(r"(spline|kernel|atoms)\(", self.fit.formula):
                multiple = max(1, self.scatter((residuals / sd) ** 2, known / sd**2) - 1)
            variances = sd**2 + known / multiple
            moves = (moves + slopes * sx**2 * residuals / variances / multiple) / 2
        self.fitted_rows = self.rows | {"x": x + moves}
        self.matrix, self.residuals = self.columns(self.fitted_rows), residuals
        self.y, self.root_weights = curve(x + moves) + residuals, variances**-0.5

    def scatter(self, squares, known):
        """The v at which squares / (v + known) have the mean, or under a robust loss the median, of noise."""
        squares = squares / max(1 - self.fit.edf / len(squares), 1e-3)
        if "loss" in self.case.options:
            return np.median(squares / norm.ppf(0.75) ** 2 - known)

        def excess(v):
            return np.mean(squares / (v + known)) - 1

        return brentq(excess, 1, squares.mean() + 1) if excess(1) > 0 else 1

    def whitened(self, values, robust_weights=1.0):
        """Rows are along the first axis."""
        if np.ndim(covariance := self.case.options.get("sigma")) == 2:
            return np.linalg.solve(np.linalg.cholesky(covariance), values)
        return (values.T * self.root_weights * np.sqrt(robust_weights)).T

    # The columns

    def columns(self, new, stretch=1.0):
        """Φ at new rows, with any period of a Fourier series stretched."""
        matrix = np.ones((len(new["x"]), len(self.margins)))
        for (smooth, others), block in self.blocks().items():
            matrix[:, block] = self.smooth_columns(smooth, len(block), new) if smooth else 1
            for margin in others:
                matrix[:, block] *= self.column(margin, new, stretch)[:, None]
        return matrix

    def blocks(self):
        """The positions of the columns of each smooth along x or z, for each function that multiplies it."""
        found = defaultdict(list)
        for j, margins in enumerate(self.margins):
            first = next(filter(SMOOTH.match, margins), "")
            found[first[: first.find("[")], tuple(m for m in margins if m != first)].append(j)
        return found

    def column(self, name, new, stretch):
        if name == "Intercept":
            return np.ones(len(new["x"]))
        if found := re.fullmatch(r"atom\(x\)\[(\d)\]", name):
            cubic = np.polyfit(POINTS, LEARNED.atoms[:, int(found[1]) - 1], 3)
            x = new["x"] / self.case.x_unit
            inside = x.clip(*POINTS[[0, -1]])  # Beyond their points, atoms are straight.
            return np.polyval(cubic, inside) + np.polyval(np.polyder(cubic), inside) * (x - inside)
        if name in CUSTOM:
            return CUSTOM[name](new["x"] / self.case.x_unit)
        if found := re.fullmatch(r"([gh])\[(\w)\]", name):
            return new[found[1]] == found[2]
        if found := re.fullmatch(r"([xz])\^?(\d*)", name):
            return new[found[1]] ** int(found[2] or 1)
        if found := re.match(r"(sin|cos)\((\d+)π", name):
            period = float(option(self.fit.formula, "period")[0]) * stretch
            wave = getattr(np, found[1])(int(found[2]) * np.pi * new["x"] / period)
            return np.where(abs(wave) < 1e-14, 0, wave)  # On tied x, a column may be nothing but rounding.
        number = int(re.fullmatch(r"spline\(z\)\[(\d+)\]", name)[1])  # The second margin of a surface.
        return self.library_columns(self.text("spline(z)"), new)[:, number - 1]

    def text(self, smooth, term=None):
        return re.search(re.escape(smooth[:-1]) + r"[^()]*\)", term or self.fit.formula)[0]

    def library_columns(self, text, new):
        """`design_matrix` at new rows, which are added without a response so that they move no knot."""
        count, text = len(new["x"]), re.sub(r', (by=g|shape="\w+"|penalty=\[.*?\])', "", text)
        table = {name: np.append(self.table[name], new[name]) for name in "xz"}
        table |= {name: np.append(self.table[name], np.full(count, np.nan)) for name in "yw"}
        return bf.design_matrix(f"y ~ {text}", table, weights=self.case.options.get("weights"))[0][-count:]

    def smooth_columns(self, smooth, size, new):
        text = self.text(smooth)
        if smooth.startswith("spline") or option(text, "modes"):
            whole = spline_size(text) == size
            return self.library_columns(text + " - 1" * whole, new)[:, -size:]
        return self.kernel(text, new["x"], self.centres(text, size))

    def kernel(self, text, x, centres):
        if "warp=" in text:
            return self.library_columns(text, {"x": x, "z": np.zeros(len(x))})[:, -len(centres) :]
        (kind,), (width,) = option(text, "kind") or ["gaussian"], option(text, "width")
        return KERNELS[kind](abs(x[:, None] - centres) / float(width))

    def centres(self, text, size):
        """Each is the row at which its column peaks. A point to pass through may follow them."""
        if "through" in self.case.options and size == self.library_columns(text, self.rows).shape[1]:
            return np.append(self.centres(text, size - 1), self.case.point["x"])
        if size == len(self.y):
            return self.rows["x"]
        return self.rows["x"][self.library_columns(text, self.rows)[:, -size:].argmax(axis=0)]

    def along(self, name, low, high, count, **held):
        """Evenly spaced rows along one column."""
        point = self.case.point | held
        return {n: np.full(count, point[n]) for n in "xzgh"} | {name: np.linspace(low, high, count)}

    # The penalties

    def roughness(self, smooth, size):
        """R, such that ‖Rθ‖² is θᵀKθ, or ∫f″² with x mapped to [0, 1]."""
        text, name = self.text(smooth), smooth[-2]
        if option(text, "modes"):
            return np.eye(size)
        if smooth.startswith("kernel"):
            centres = self.centres(text, size)
            values, vectors = np.linalg.eigh(self.kernel(text, centres, centres))
            return np.sqrt(np.maximum(values, 0))[:, None] * vectors.T
        low, period, steps = self.rows[name].min(), option(text, "period"), max(4000, 200 * size)
        high = low + float(period[0]) if period else self.rows[name].max()
        curves = self.smooth_columns(smooth, size, self.along(name, low, high, steps + 1))
        second = np.diff(curves, 2, axis=0) * steps**2
        second = np.vstack([2 * second[0] - second[1], second, 2 * second[-1] - second[-2]])
        second[[0, -1]] *= 0.5**0.5  # The trapezium rule.
        _, values, vectors = np.linalg.svd(second / steps**0.5, full_matrices=False)
        rank = spline_size(text) - (1 if period else 2)
        return values[:rank, None] * vectors[:rank]

    def weight(self, smooth, others):
        """The weight of a block's penalty, from the term that holds the block."""
        for term in self.fit.terms:
            crossed = ":" in term.formula or "by=" in term.formula
            if smooth[:-1] in term.formula and crossed == bool(others):
                weights = option(self.text(smooth, term.formula), "penalty") or ["0"]
                levels = [(f"g[{level}]",) for level in np.unique(self.rows["g"])]
                return float(weights[levels.index(others) if len(weights) > 1 else 0])
        return 0.0

    def penalties(self):
        """(R of the penalties that the manual defines, R of those whose size it leaves open).

        It does not say how a smooth's penalty is summed over a number that multiplies it, or what that of
        a Fourier mode or a varying stiffness is. There, only the directions that no such penalty touches
        can be checked.
        """
        size, blocks = len(self.margins), self.blocks()
        known, unknown, ridge = [np.zeros((0, size))], [np.zeros((0, size))], np.ones(size)
        crossed = any(
            smooth and not re.fullmatch(r"(g\[\w\])?", "".join(others)) for smooth, others in blocks
        )
        # A spline with by= includes its factor, which is then part of a term with a penalty.
        formula = self.fit.formula
        one_penalised_term = "by=" in formula and any(map(float, option(formula, "penalty")))
        for (smooth, others), block in blocks.items():
            if weight := smooth and self.weight(smooth, others):
                root = self.roughness(smooth, len(block)) @ np.eye(size)[block]
                if crossed or option(self.text(smooth), "modes") or option(self.text(smooth), "stiffness"):
                    unknown.append(np.eye(size)[block] if smooth.startswith("kernel") else root)
                else:
                    known.append(weight**0.5 * root)
            if "random(h" in formula and any(name.startswith("h[") for name in others):
                (term,) = [
                    t for t in self.fit.terms if t.sd is not None and t.name.count(":") == len(others) - 1
                ]
                weight = term.penalty
                known.append(weight**0.5 * np.eye(size)[block])
            if any(map(SMOOTH.match, others)):
                unknown.append(np.eye(size)[block])
            if weight or others == ("Intercept",) or one_penalised_term:
                ridge[block] = 0
        known.append(np.diag(np.sqrt(ridge * self.fit.facts.options.get("ridge", 0))))
        return np.vstack(known), np.vstack(unknown)

    # The constraints

    def shape_rows(self):
        """C, such that the shape is Cθ ≥ 0: differences along x, at each level and each end of z."""
        x, z, inputs = self.rows["x"], self.rows["z"], self.case.inputs()
        order, sign = {"increasing": (1, 1), "concave": (2, -1)}[self.case.shape]
        levels = np.unique(self.rows["g"]) if "g" in inputs else ["a"]
        lines = product(levels, [z.min(), z.max()] if "z" in inputs else [0.0])
        curves = [self.columns(self.along("x", x.min(), x.max(), 1001, g=g, z=at)) for g, at in lines]
        return np.vstack([sign * np.diff(curve, order, axis=0) * 1000**order for curve in curves])

    def jacobian(self, new):
        """Φ, and the slope of the curve along a searched period."""
        if not self.searched:
            return self.matrix if new is self.fitted_rows else self.columns(new)
        slope = (self.columns(new, 1 + 1e-6) - self.columns(new, 1 - 1e-6)) @ self.fit.coef / 2e-6
        return np.column_stack([self.columns(new), slope])

    def period_end(self):
        """−1 or 1 if a searched period lies at the low or high end of its range, and otherwise 0."""
        if not self.searched:
            return 0
        period = float(option(self.fit.formula, "period")[0])
        low, high = np.isclose(period, np.array(SEARCHED_RANGE) * self.case.x_unit, rtol=1e-12, atol=0)
        return int(high) - int(low)

    # The optimum

    def decomposed(self, robust_weights, period_held):
        """The SVD of the rows and penalties on the free moves: (U, root, R of the penalties, whether all is known)."""
        fit = self.fit
        known, unknown = self.penalties()
        # A penalty that dwarfs the rows is a constraint, and its gradient is lost in rounding.
        sizes = abs(self.root_weights[:, None] * self.matrix).max(axis=0)
        # A B-spline that no row reaches is nothing but rounding, and its penalty alone places it.
        sizes[np.char.startswith(fit.names, "spline") & (abs(self.matrix).max(axis=0) < 1e-14)] = 0
        rigid = (abs(known) > 1e8 * sizes)[:, sizes > 0].any(axis=1)
        known, unknown = known[~rigid], np.vstack([unknown, known[rigid]])
        is_known = not len(unknown)

        def padded(rows):
            return np.pad(rows, [(0, 0), (0, int(self.searched))])

        system = np.vstack([self.whitened(self.jacobian(self.fitted_rows), robust_weights), padded(known)])
        units = abs(system).max(axis=0)
        units[units == 0] = 1
        fixed = [padded(unknown), np.eye(len(units))[len(units) - period_held :]]
        if "through" in self.case.options:
            fixed.append(self.jacobian(self.along("x", self.case.point["x"], 0, 1)))
        if "select" in self.case.options:
            fixed.append(padded(np.eye(len(fit.coef))[fit.coef == 0]))
        fixed = np.vstack(fixed) / units
        fixed = fixed[fixed.any(axis=1)]
        free = null_space(fixed / abs(fixed).max(axis=1, keepdims=True)) if len(fixed) else np.eye(len(units))
        left, values, right = np.linalg.svd(system / units @ free, full_matrices=False)
        kept = values > 1e-7 * values.max(initial=0)
        root = free @ right[kept].T / values[kept] / units[:, None]
        return left[:, kept], root, known, is_known and kept.sum() == free.shape[1]

    def imbalance(self, tolerance):
        """How far the rows' pulls on a quantile curve are from balancing. One on the curve may pull either way."""
        tau, n, options = self.fit.quantile, len(self.y), self.case.options
        costs = self.fit.facts.options["scale"] * (1.0 if "sigma" in options else self.root_weights)
        left, _, known, _ = self.decomposed(np.ones(n), period_held=self.searched)
        pulls, on = left[:n].T * costs, abs(self.residuals) <= tolerance
        force = pulls[:, ~on] @ (tau - (self.residuals[~on] < 0)) - (known @ self.fit.coef) @ left[n:]
        unit = np.mean(costs)
        if on.any() and len(force):
            found = lsq_linear(pulls[:, on] / unit, -force / unit, (tau - 1, tau), "bvls")
            force += pulls[:, on] @ found.x
        return np.linalg.norm(force / unit)

    def newton(self, robust_weights, period_held=False):
        """(how far a step of reweighted least squares from the fit moves the curve, root of (ΦᵀWΦ + S)⁻¹).

        The root is None where the objective is not fully known, or is too ill conditioned to invert.
        """
        fit, n = self.fit, len(self.y)
        left, root, known, is_known = self.decomposed(robust_weights, period_held)
        step = np.append(self.whitened(self.residuals, robust_weights), -known @ fit.coef) @ left
        if not period_held and self.period_end() * (root @ step)[-1] > 0:  # Its range forbids that step.
            return self.newton(robust_weights, period_held=True)
        if self.case.shape and len(step):
            rows = self.shape_rows()
            slack = rows @ fit.coef  # It may reach 0 between two points of the grid.
            binding = rows[slack < 0.01 * max(slack.max(), abs(self.y).max())] @ root
            if binding.any():
                length, binding = abs(step).max() or 1, binding / abs(binding).max()
                step = step + length * nnls(binding.T, -step / length, maxiter=100_000)[0] @ binding
        moved = np.linalg.norm(left[:n] @ step) / np.linalg.norm(self.root_weights)
        return moved, root[: len(fit.coef)] if is_known else None

    def scale(self, free=0):
        """With the floor for so many `free` coefficients."""
        sizes = np.sort(abs(self.residuals * self.root_weights))
        others = sizes[min(free, len(sizes) - 1) :]
        floor = min(1, 2.5 * free / len(sizes)) * others[(len(others) - 1) // 2]
        return max(np.median(sizes), floor) / norm.ppf(0.75)
