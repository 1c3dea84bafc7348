"""What a saved fit holds. docs/file-format.md describes it for readers in other languages.

Files of every earlier release must go on opening. A change to a released version raises VERSION, and needs samples in
tests/result/saved. A new field needs a default in its class, which older files get; any other change needs a step
in migration.py.
"""

from typing import NamedTuple

from basisfit.basis import atoms, factor, fourier, kernel, lowrank, polynomial, spline, structure
from basisfit.basis.interpolant.grid import GridSplines, Knots
from basisfit.basis.interpolant.patches import Patches
from basisfit.basis.kernel.function import Detail, KernelFunction
from basisfit.basis.kernel.warp import Warp
from basisfit.basis.kernel.waves import Modes
from basisfit.basis.parametric.quotients import Quotients
from basisfit.basis.parametric.rational import RationalFunctions
from basisfit.basis.parametric.space import Parametrised
from basisfit.basis.parametric.template import Template
from basisfit.core.sparse import SparseRows
from basisfit.data.dates import Origin
from basisfit.data.expression import Expression
from basisfit.data.recipe import Recipe
from basisfit.model.design import Design, Piece
from basisfit.noise.varying import Level
from basisfit.result import records, review
from basisfit.result.atom_set import AtomSet
from basisfit.result.estimate import Estimate
from basisfit.result.flex import Flex, Tangents
from basisfit.result.forecast import Wander
from basisfit.result.freedom import Freedom
from basisfit.result.kernel_gaps import Gap
from basisfit.result.level_errors import LevelErrors
from basisfit.result.marginal import Marginal
from basisfit.result.parameters import Parameters
from basisfit.result.posterior import Drift, Posterior
from basisfit.result.random_effects import Component, RandomEffects
from basisfit.solve.levels import covariance

FORMAT = "basisfit"
VERSION = 2


class Kind(NamedTuple):
    """A class, and the type of each field that is stored.

    A type is text, flag, integer, number, value (any plain value), vector, matrix, indices (a matrix of
    integers), positions (a vector of them), or a kind's name.
    [T] is a list of them, {T} maps text to them, and T|U is either; null is a type too.
    """

    holder: type
    fields: dict[str, str]


def _kind(holder: type, **fields: str) -> Kind:
    return Kind(holder, fields)


_SPACE = (
    "polynomials|fourier|spline|factor|tabulated|kernel_centres|kernel_waves|rational|parametrised"
    "|quotients|grid_splines|patches|products"
)
_PARAMETRISED = {
    "inputs": "[text]",
    "template": "template",
    "values": "vector",
    "scales": "vector",
    "ranges": "matrix",
    "known": "vector",
    "along": "integer|null",
}

KINDS = {
    "fit": _kind(
        Estimate,
        formula="text",
        coef="vector",
        names="[text]",
        term_names="[text]",
        recipe="recipe",
        columns="[text]",
        design="design",
        theta="vector",
        facts="facts",
        posterior="posterior",
        records="[term]",
        largest="number",
        saved_review="review|null",
        params="parameters",
        marginals="{marginal}",
    ),
    "marginal": _kind(Marginal, values="vector", shares="vector"),
    "parameters": _kind(
        Parameters,
        names="[text]",
        estimates="vector",
        stderr="vector",
        correlation="matrix",
        dof="number",
        undetermined="[text]",
        covered="[integer]",
        profiles="{matrix}",
    ),
    "dictionary": _kind(
        AtomSet,
        x="vector",
        atoms="matrix",
        spreads="vector",
        residual_sd="number",
        n="integer",
        sparsity="integer|null",
        positive="flag",
    ),
    "recipe": _kind(
        Recipe,
        numbers="[expression]",
        labels="[expression]",
        response="expression",
        weights="text|null",
        sigma="flag",
        origins="{origin}",
        refuse_missing="flag",
        computed_weights="expression|null",
        propagated="flag",
        sigma_x="{expression}",
        classes="[text]",
    ),
    "expression": _kind(Expression, operation="text", operands="[expression]", name="text", value="number"),
    "origin": _kind(Origin, day="text", zone="text|null", clock="flag", log="[number]"),
    "design": _kind(Design, spaces=f"[{_SPACE}]", pieces="[piece]"),
    "piece": _kind(Piece, term="integer", margins="[integer]", free="[slice|matrix]"),
    "slice": _kind(slice, start="integer", stop="integer"),
    "polynomials": _kind(
        polynomial.Polynomials, inputs="[text]", axes="[recurrence]", exponents="indices", shifted="flag"
    ),
    "recurrence": _kind(structure.Recurrence, shift="[number]", scale="[number]", back="[number]"),
    "fourier": _kind(fourier.Waves, inputs="[text]", period="number", harmonics="integer", reach="number"),
    "spline": _kind(
        spline.BSplines,
        inputs="[text]",
        edges="vector",
        degree="integer",
        period="number|null",
        means="vector|null",
        stiffness="[number]",
    ),
    "factor": _kind(factor.Levels, inputs="[text]", column="text", levels="[text]", random="flag"),
    "tabulated": _kind(
        atoms.Tabulated, inputs="[text]", points="vector", values="matrix", slopes="matrix", spreads="vector"
    ),
    "kernel_centres": _kind(kernel.KernelColumns, inputs="[text]", function="kernel", centres="matrix"),
    "kernel_waves": _kind(Modes, inputs="[text]", function="kernel", lengths="vector", modes="[integer]"),
    "products": _kind(lowrank.ProductColumns, inputs="[text]", spaces="[spline|factor]", curves="[matrix]"),
    "parametrised": _kind(Parametrised, **_PARAMETRISED),
    "rational": _kind(RationalFunctions, **_PARAMETRISED),
    "template": _kind(
        Template,
        functions="[expression]",
        linear="[text]",
        searched="[text]",
        varying="[text]",
        by="levels|null",
        separate="flag",
    ),
    "levels": _kind(structure.Indicators, column="text", levels="[text]"),
    "kernel": _kind(
        KernelFunction,
        kind="text",
        origin="vector",
        width="vector",
        degree="integer|null",
        warps="[warp]",
        factors="[levels]",
        detail="detail|null",
    ),
    "warp": _kind(Warp, position="integer", centres="vector", scales="vector", heights="vector"),
    "detail": _kind(Detail, variance="number", width="vector"),
    "quotients": _kind(Quotients, inputs="[text]", nodes="vector", scales="vector", poles="matrix"),
    "grid_splines": _kind(GridSplines, inputs="[text]", axes="[knots]"),
    "knots": _kind(Knots, knots="vector", degree="integer"),
    "patches": _kind(
        Patches,
        inputs="[text]",
        origin="vector",
        unit="vector",
        power="integer",
        middles="matrix",
        halves="matrix",
        parts="indices",
        points="matrix",
        members="indices",
    ),
    "approximation": _kind(records.Approximation, kind="text", minimax="flag", tol="number|null"),
    "facts": _kind(
        records.Facts,
        n="integer",
        incomplete="integer",
        rss="number",
        tss="number",
        total_log_weight="number",
        weighting="text",
        common_weight="number|null",
        ranges="{[number]}",
        means="vector",
        method="text",
        deficient="flag",
        notes="[text]",
        warnings="[text]",
        source="text|null",
        covariance="flag",
        ridge="number|null",
        robust="robust|null",
        selection="selection|null",
        noise="noise|null",
        through="[{value}]",
        approximation="approximation|null",
        family="family|null",
        quantile="quantile|null",
    ),
    "quantile": _kind(
        records.QuantileRecord, tau="number", scale="number", loss="number", null_loss="number"
    ),
    "family": _kind(
        records.FamilyRecord,
        name="text",
        link="text",
        parameter="number|null",
        deviance="number",
        null_deviance="number",
        log_likelihood="number",
    ),
    "noise": _kind(records.NoiseRecord, text="text", words="text", drifts_along="text|null"),
    "robust": _kind(
        records.RobustScale, loss="text", scale="number", discounted="integer", ignored="integer"
    ),
    "selection": _kind(records.Selection, select="text", selected="integer", candidates="integer"),
    "posterior": _kind(
        Posterior,
        root="matrix",
        coef_root="matrix",
        null="matrix",
        edf="number",
        variance="number",
        dof="number",
        drifts="[drift]",
        gaps="[gap|wander]",
        inflation="number|matrix",
        level="level|null",
        widening="[number]",
        band="number",
        bias="number",
        flexes="[flex]",
        random="random_effects|null",
        levels="level_errors|null",
        freedom="freedom|null",
        variance_error="number",
    ),
    "freedom": _kind(
        Freedom, whole="matrix", doubts="matrix", scatters="integer", most="number", coef_dofs="vector"
    ),
    "level_errors": _kind(
        LevelErrors, covariance="staged", columns="positions", scales="vector", undetermined="integer"
    ),
    "staged": _kind(
        covariance.Staged,
        own="sparse",
        inverse="sparse",
        between="sparse",
        rest="whole|drawn|staged",
        widening="number",
    ),
    "whole": _kind(covariance.Whole, matrix="matrix"),
    "drawn": _kind(covariance.Drawn, guess="vector", draws="matrix", controls="matrix"),
    "sparse": _kind(SparseRows, starts="positions", columns="positions", values="vector", width="integer"),
    "random_effects": _kind(RandomEffects, components="[component]", spread="matrix", dofs="vector"),
    "component": _kind(
        Component, term="integer", start="integer", stop="integer", variance="number", penalty="number"
    ),
    "flex": _kind(Flex, column="integer", tangents="tangents", root="matrix", means="vector"),
    "tangents": _kind(Tangents, space="products", modes="[matrix]", products="[[integer]]"),
    "level": _kind(
        Level,
        design="design",
        theta="vector",
        numbers="[expression]",
        labels="[expression]",
        origins="{origin}",
    ),
    "review": _kind(
        review.Review,
        findings="[finding]",
        largest_residual="number",
        rows="integer",
        lack_of_fit="lack_of_fit|null",
    ),
    "finding": _kind(review.Finding, name="text", ok="flag", message="text", checked="flag"),
    "lack_of_fit": _kind(
        review.LackOfFit, ratio="number", dof="number", replicate_dof="number", pvalue="number"
    ),
    "gap": _kind(
        Gap,
        term="integer",
        space="kernel_centres",
        penalty="number|vector",
        others="[kernel_centres]",
        beside="design|null",
        nugget="vector|null",
    ),
    "wander": _kind(
        Wander, term="integer", key="text", low="number", high="number", penalty="number", bends="number"
    ),
    "drift": _kind(
        Drift,
        key="text|null",
        pivot="number",
        slopes="vector",
        root="vector",
        design="design|null",
        means="vector|null",
    ),
    "term": _kind(
        records.TermRecord,
        name="text",
        formula="text",
        edf="number",
        pvalue="number",
        degree="value",
        harmonics="value",
        period="value",
        period_stderr="value",
        amplitudes="value",
        phases="value",
        amplitudes_stderr="value",
        phases_stderr="value",
        width="value",
        penalty="value",
        sd="number|null",
        rank="integer|null",
    ),
}

#: Fields that are left out on purpose: rows of the data, and the machine that did the work.
NOT_STORED = {
    ("level", "root"),
    ("recipe", "for_noise"),
    ("recipe", "identifiers"),
    ("fit", "sample"),
    ("fit", "quick_edf"),
    ("levels", "open"),
    ("finding", "rows"),
    ("recipe", "covariance"),
    ("kernel_centres", "device"),
}
#: Fields that are worked out on first use. Saving works them out.
LAZY = {("fit", "posterior"), ("fit", "records"), ("fit", "largest"), ("parameters", "profiles")}
