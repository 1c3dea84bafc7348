"""A saved fit opens whole, now and in later releases. Anything else is refused clearly."""

import dataclasses
import importlib
import inspect
import io
import json
import pkgutil
import re
import subprocess
import sys
import zipfile

import numpy as np
import pandas as pd
import pytest

import basisfit as bf
from basisfit.basis.custom import Functions
from basisfit.basis.interpolant.sparse import Summed
from basisfit.basis.protocol import Space
from basisfit.result.storage import coding, schema
from models import MODELS, fitted, quietly, table
from result.samples import FOLDER, answers, new_rows
from support import ROOT, P

SAMPLES = sorted(FOLDER.glob("*/*.fit"))


def members(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def repacked(path, contents, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, data in contents.items():
            archive.writestr(name, data)
    return path


def assert_same_after_saving(fit, new, path, **noise):
    fit.save(path)
    loaded = bf.load(path)
    # A strided view loads packed, and some processors round its products differently.
    encoder = coding.Encoder()
    encoder.encode(fit, "fit")
    assert all(array.flags.forc for _, array in encoder.arrays.values())
    assert type(loaded) is bf.Fit and loaded.sample is None
    for ask in (
        lambda f: f.predict(new),
        lambda f: f.interval(new),
        lambda f: f.interval(new, "observation", **noise),
        lambda f: [f.effect(term, new) for term in range(len(f.terms))],
        lambda f: [f.coef, f.stderr, f.pvalues, *f.cov],
        lambda f: [f.n, f.rank, f.edf, f.r2, f.residual_sd, f.loss, f.aic, f.bic],
    ):
        np.testing.assert_array_equal(quietly(ask, loaded), quietly(ask, fit))
    assert (loaded.summary(), repr(loaded.terms), loaded.export("c")) == (
        fit.summary(),
        repr(fit.terms),
        fit.export("c"),
    )
    first = path.read_bytes()
    loaded.save(path)
    assert path.read_bytes() == first


@pytest.mark.parametrize("name", MODELS)
def test_bit_for_bit(name, tmp_path):
    for rows in (1, 77):
        assert_same_after_saving(fitted(name), table(rows, seed=2, reach=0.1), tmp_path / "a.fit")


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("y ~ poly(x, 3)", {"weights": "n"}),
        ("y ~ poly(x, 3)", {"sigma": "n"}),
        ("y ~ poly(x, z, 2)", {"ridge": "auto"}),
        ("y ~ spline(x)", {"loss": "tukey"}),
        ("y ~ poly(x, 3)", {"through": [(2, 1)]}),
        ("y ~ t", {"through": [(np.datetime64("2024-06-01"), 1)]}),
        ("y ~ poly(x, z, 3)", {"select": "forward"}),
        ("y ~ spline(x, shape='increasing')", {}),
        ("y ~ poly(n, 4)", {}),
        ("y ~ poly(x)", {}),
        ("y ~ kernel(x, z)", {}),
        ("y ~ kernel(x, width=0.3, penalty=0.1, centers='all') - 1", {}),
    ],
)
def test_every_way_of_fitting(model, options, tmp_path):
    assert_same_after_saving(
        quietly(bf.fit, model, table(), **options), table(30, seed=2), tmp_path / "a.fit"
    )


def test_arrays_zones_and_undefined_errors(tmp_path):
    points = np.random.default_rng(0).random((20, 3))
    assert_same_after_saving(bf.fit("x3 + x1", points, points[:, 1]), points, tmp_path / "a.fit")
    assert_same_after_saving(bf.fit("x1", points[:, :1], points[:, 1]), points[:, 0], tmp_path / "a.fit")
    assert_same_after_saving(quietly(bf.fit, "y ~ poly(x, 5)", P), P, tmp_path / "a.fit")
    zoned = pd.DataFrame({"t": pd.date_range("2024-03-20", periods=20, tz="Europe/Paris"), "y": points[:, 0]})
    assert_same_after_saving(bf.fit("y ~ t", zoned), zoned, tmp_path / "a.fit")


@pytest.mark.parametrize("path", SAMPLES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_samples_of_every_version_open(path):
    fit, expected = bf.load(path), json.loads(path.with_suffix(".json").read_text())
    assert fit.formula == expected["formula"] and fit.formula[:20] in fit.summary()
    for key, values in answers(fit, new_rows(expected["new"])).items():
        np.testing.assert_allclose(values, expected[key], rtol=1e-9, err_msg=key)


def test_there_is_a_sample_of_every_kind():
    current = [path for path in (FOLDER / f"version-{schema.VERSION}").iterdir() if path.suffix != ".json"]
    found = {
        kind for path in current for kind in re.findall(r'"is": "(\w+)"', members(path)["fit.json"].decode())
    }
    assert found >= schema.KINDS.keys()


def test_every_space_and_field_is_stored():
    for module in pkgutil.walk_packages(bf.basis.__path__, "basisfit.basis."):
        importlib.import_module(module.name)
    spaces, holders = Space.__subclasses__(), {kind.holder for kind in schema.KINDS.values()}
    for space in spaces:
        spaces += space.__subclasses__()
        unfitted = inspect.isabstract(space) or space is Summed
        assert unfitted or space in {*holders, Functions} or not space.__module__.startswith("basisfit.basis")
    for name, (holder, fields) in schema.KINDS.items():
        if holder is not slice:
            left_out = {field for kind, field in schema.NOT_STORED if kind == name}
            assert {field.name for field in dataclasses.fields(holder)} == {*fields, *left_out}


def test_every_field_is_documented():
    rows = re.findall(
        r"^\| `(\w+)` \|(.*)$", (ROOT / "docs" / "file-format.md").read_text(encoding="utf-8"), re.M
    )
    documented = {kind: set(re.findall(r"`(\w+)`", text)) for kind, text in rows}
    for name, kind in schema.KINDS.items():
        assert documented[name] >= kind.fields.keys(), name


def test_no_rows_are_saved(tmp_path):
    data = table(5000)
    bf.fit("y ~ spline(x, k=8) + poly(z, 2) + g", data).save(tmp_path / "a.fit")
    contents = b"".join(members(tmp_path / "a.fit").values())
    held = [
        value
        for name in "xzy"
        for value in data[name]
        if value.tobytes() in contents or repr(float(value)).encode() in contents
    ]
    assert len(contents) < 20_000 and len(held) <= 6 + 4  # The ends of each range, and at most each knot.


def test_loading_imports_nothing_heavy():
    code = (
        f"import sys, basisfit; basisfit.load({str(FOLDER / 'version-1' / 'cubic.fit')!r}).predict([2.0]);"
        "print({'numba', 'scipy', 'polars', 'matplotlib', 'rich'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    path = tmp_path / "a.fit"
    fitted("line").save(path)
    before = path.read_bytes()
    with pytest.raises(bf.BasisfitError, match="holds no code"):
        bf.fit(bf.custom("x", {"root": np.sqrt}), P, "y").save(path)

    def full_disk(*_, **__):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(np.lib.format, "write_array", full_disk)
    with pytest.raises(bf.BasisfitError, match="No space left"):
        fitted("cubic").save(path)
    assert path.read_bytes() == before and list(tmp_path.iterdir()) == [path]


def test_truncated_foreign_and_newer_files(tmp_path):
    path, whole = tmp_path / "a.fit", SAMPLES[0].read_bytes()
    for length in [*range(40, len(whole), 997), len(whole) - 1]:
        path.write_bytes(whole[:length])
        with pytest.raises(bf.BasisfitError, match="cut short"):
            bf.load(path)
    np.savez(tmp_path / "b.npz", x=[1])
    (tmp_path / "c.csv").write_text("x,y\n1,2\n")
    (tmp_path / "empty").touch()
    for name in ("b.npz", "c.csv", "empty", repacked(path, {"fit.json": "[]"})):
        with pytest.raises(bf.BasisfitError, match="is not a saved fit"):
            bf.load(tmp_path / name)
    with pytest.raises(bf.BasisfitError, match="newer basisfit"):
        bf.load(
            repacked(path, {"fit.json": json.dumps({"format": "basisfit", "version": schema.VERSION + 1})})
        )
    for absent in (tmp_path / "absent", tmp_path):
        with pytest.raises(bf.BasisfitError, match="cannot read"):
            bf.load(absent)


def test_arrays_cannot_hold_objects_or_ask_for_memory(tmp_path):
    contents, pickled, huge = members(SAMPLES[0]), io.BytesIO(), io.BytesIO()
    np.save(pickled, np.array([{}]))
    np.lib.format.write_array_header_1_0(huge, {"descr": "<f8", "fortran_order": False, "shape": (10**12,)})
    for data, fault in [
        (pickled.getvalue(), "does not hold numbers"),
        (huge.getvalue(), "wrong length"),
        (bytes(70_000_000), "unpacks to too much"),
    ]:
        with pytest.raises(bf.BasisfitError, match=fault):
            bf.load(repacked(tmp_path / "a.fit", contents | {"arrays/0.npy": data}, zipfile.ZIP_DEFLATED))


def test_an_unknown_link_is_refused_on_loading(tmp_path):
    bf.fit("y ~ x", {"x": [1, 2, 3, 4, 5], "y": [1, 3, 2, 6, 9]}, family="poisson").save(tmp_path / "a.fit")
    contents = members(tmp_path / "a.fit")
    contents["fit.json"] = contents["fit.json"].replace(b'"link": "log"', b'"link": "lag"')
    with pytest.raises(bf.BasisfitError, match="family is not known"):
        bf.load(repacked(tmp_path / "b.fit", contents))


def places(data):
    """Each (container, key) in a JSON document."""
    for key, item in data.items() if isinstance(data, dict) else enumerate(data):
        yield data, key
        if isinstance(item, dict | list):
            yield from places(item)


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: path.stem)
def test_an_altered_file_is_refused_or_works(sample, tmp_path):
    random, contents = np.random.default_rng(0), members(sample)
    new, refused = new_rows(json.loads(sample.with_suffix(".json").read_text())["new"]), 0
    values = [None, -1, 0, 2, 10**9, 0.5, "x", [], {}, {"is": "array", "member": "arrays/1.npy"}]
    for _ in range(40):
        document = json.loads(contents["fit.json"])
        found = list(places(document))
        container, key = found[random.integers(len(found))]
        container[key] = values[random.integers(len(values))]
        if random.random() < 0.2:
            del container[key]
        try:
            fit = bf.load(repacked(tmp_path / "a.fit", contents | {"fit.json": json.dumps(document)}))
            with np.errstate(all="ignore"):
                assert quietly(answers, fit, new)["predict"].shape == (3,)
        except bf.BasisfitError:
            refused += 1
    assert refused > 20


def test_a_changed_byte_is_noticed(tmp_path):
    data = bytearray(SAMPLES[0].read_bytes())
    data[data.index(b"\x93NUMPY") + 130] ^= 1
    (tmp_path / "a.fit").write_bytes(data)
    with pytest.raises(bf.BasisfitError, match="damaged"):
        bf.load(tmp_path / "a.fit")
