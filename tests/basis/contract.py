"""What every basis must do. Subclass `Contract` and give its `model`, a term in the columns a and b."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import basisfit as bf
from basisfit.accumulate import passes
from basisfit.accumulate.dense import Dense
from basisfit.data.table import Table
from basisfit.fitting.request import request
from basisfit.loop.job import Options
from basisfit.model.learning import learn


class Contract:
    model = None
    #: Orders of derivative that exist everywhere.
    orders = (1, 2)

    @pytest.fixture
    def table(self):
        rng = np.random.default_rng(0)
        a, b = rng.uniform(1, 4, (2, 600))
        return {"a": a, "b": b, "y": np.sin(2 * a) + b + 0.1 * rng.normal(size=600)}

    @pytest.fixture
    def fit(self, table):
        return bf.fit(self.model, table, "y")

    @pytest.fixture
    def learned(self, table):
        job = request(self.model, table, "y").surveyed(Options())
        return learn(job.formula, job.survey), job

    def test_count_names_and_constant(self, learned, table):
        found, job = learned
        ((basis,),), (space,) = found.formula.terms, found.design.spaces
        assert basis.count(job.survey) == len(set(space.coding().names))
        assert_allclose(space.constant() @ space.evaluate([table[key] for key in space.inputs]), 1)

    def test_coefficients_belong_to_the_textbook_columns(self, fit, table):
        assert_allclose(bf.design_matrix(self.model, table).matrix @ fit.coef, fit.predict(table), atol=1e-7)

    def test_derivatives_match_differences(self, learned, table):
        (space,) = learned[0].design.spaces
        x = np.array([table[key][:40] for key in space.inputs])
        for direction in np.eye(len(x), dtype=int):
            for order in self.orders:
                above, below = (
                    space.evaluate(x + h * direction[:, None], list((order - 1) * direction))
                    for h in (1e-6, -1e-6)
                )
                exact = space.evaluate(x, list(order * direction))
                assert_allclose(exact, (above - below) / 2e-6, atol=1e-6 * np.abs(exact).max() + 1e-9)

    def test_a_row_does_not_depend_on_the_others(self, fit, table):
        alone = fit.predict({name: values[7:8] for name, values in table.items()})
        assert_allclose(alone, fit.predict(table)[7:8], rtol=1e-10)

    def test_any_chunking_gives_the_same_fit(self, fit, table, monkeypatch):
        whole = Table.reduce
        monkeypatch.setattr(Table, "reduce", lambda *arguments, rows=None: whole(*arguments[:5], rows=37))
        assert_allclose(bf.fit(self.model, table, "y").predict(table), fit.predict(table), atol=1e-9)

    def test_the_fast_path_matches_dense_qr(self, learned):
        design, batch = learned[0].design, learned[1].rows.collect()
        engine, triangle = passes.engine_for(design, rows=10**9), Dense(design).triangle(batch, 0.0)
        expected = triangle.T @ triangle
        assert_allclose(engine.gram(engine.sums(batch, 0.0)), expected, atol=1e-10 * np.abs(expected).max())


class BuiltInContract(Contract):
    """A basis of the model language is also spelled in model text and stored in files."""

    def test_its_formula_gives_it_again(self, fit, table):
        assert_allclose(bf.fit(fit.formula, table).predict(table), fit.predict(table), atol=1e-9)

    def test_it_is_saved_whole(self, fit, table, tmp_path):
        fit.save(tmp_path / "fit")
        assert bf.load(tmp_path / "fit").predict(table).tolist() == fit.predict(table).tolist()
