"""Users see which algorithm runs, and choose another: from Python and over HTTP."""

import pickle
import re
from pathlib import Path

import pytest
from fastapi.testclient import TestClient
from numpy.testing import assert_array_equal

import polyevo
from polyevo._core.settings import settings
from polyevo._kernel import binaries
from polyevo._kernel.lending import lent_values
from polyevo.dsl.workloads import workload_of
from polyevo.runtime.device import host_device
from polyevo.service.api.guard import Tokens
from polyevo.service.app import create_app
from polyevo.service.store.database import Database
from polyevo.tuner.trials import Task
from tests.api.programs import MATMUL, SPREAD, SPREAD_SIZES, floats
from tests.service.samples import problem, store_result

ARRAYS = floats(16, 64), floats(16, 16, 8)
ONE = floats(2, 2)
AS_WRITTEN = {"variant": "as_written"}

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def spread():
    return polyevo.define(SPREAD).spread


@pytest.fixture
def database(home):
    with Database.open(settings().database_url) as database:
        yield database


def store(database, options):
    program = spread()._program
    store_result(database, Task(workload_of(program, SPREAD_SIZES), host_device()), program=program, **options)


def test_the_variant_is_a_def_in_the_users_names_that_computes_the_same():
    compiled = spread().compile(*ARRAYS)
    assert compiled.options["variant"] == "residues"
    assert "% 4 == 0" not in compiled.variant
    assert_array_equal(polyevo.define(compiled.variant).spread(*ARRAYS), spread().reference(*ARRAYS))
    renamed = polyevo.define(SPREAD.replace("Taps", "Weights")).spread.compile(*ARRAYS)  # its C is cached
    assert renamed.variant == compiled.variant.replace("Taps", "Weights") != compiled.variant
    assert pickle.loads(pickle.dumps(compiled)).variant == compiled.variant


def test_the_variant_of_a_range_has_its_sizes():
    printed = polyevo.define(spread().compile(sizes=SPREAD_SIZES | {"F": (8, 40)}).variant).spread
    assert printed._program.size_names == ("F",)
    assert_array_equal(printed.reference(*ARRAYS), spread().reference(*ARRAYS))


def test_options_and_pins_choose_a_variant():
    kernel, matmul = spread(), polyevo.define(MATMUL).matmul
    assert kernel.compile(*ARRAYS, options=AS_WRITTEN).variant == kernel.source
    assert matmul.compile(ONE, ONE, options=AS_WRITTEN).variant == matmul.source
    with pytest.warns(UserWarning, match="variant cannot be 'residue'"):
        assert kernel.compile(*ARRAYS, options={"variant": "residue"}).options["variant"] == "residues"
    with pytest.raises(polyevo.ArgumentError, match="'as_written', 'residues'"):
        kernel.tune(*ARRAYS, pin={"variant": "residue"})


def test_a_result_from_before_the_variants_yields_to_a_far_better_default(database):
    named = spread().compile(*ARRAYS, options=AS_WRITTEN).options
    unnamed = {gene: value for gene, value in named.items() if gene != "variant"}
    store(database, unnamed)
    for sizes in SPREAD_SIZES, SPREAD_SIZES | {"W": 65}:
        compiled = spread().compile(sizes=sizes)
        assert (compiled.origin, compiled.options["variant"]) == ("default", "residues")
    assert spread().compile(*ARRAYS, options=unnamed).options == named
    store(database, named)  # this one has been timed against the other variants
    compiled = spread().compile(*ARRAYS)
    assert (compiled.origin, compiled.options) == ("tuned", named)


def test_the_genes_of_a_variant_are_lent_by_its_own_statements():
    longer = SPREAD.replace("(Wide) {", "(Sum, Wide) { Sum(c) +=! Signal(c, w)")
    lender, borrower = (polyevo.define(each).spread.space(sizes=SPREAD_SIZES) for each in (longer, SPREAD))
    values = lender._space.resolve({"variant": "residues"})
    lent = lent_values(values, lender._sized, borrower._sized, host_device())
    default = borrower._space.resolve({"variant": "residues"})
    own = {gene: value for gene, value in default.items() if not re.search(r":s\d+f", gene)}.items()  # without fills
    assert own <= lent.items() and not own <= values.items()
    assert lent_values(values, lender._sized, polyevo.define(MATMUL).matmul.space(ONE, ONE)._sized, host_device()) == {}


def test_the_caches_keys_cover_the_code_of_the_variants(monkeypatch):
    fingerprint, read = binaries._generator_fingerprint.__wrapped__, Path.read_bytes
    before = fingerprint()
    monkeypatch.setattr(Path, "read_bytes", lambda path: read(path) + b"#" * (path.parent.name == "variants"))
    assert fingerprint() != before


def test_over_http(database):
    body = {"source": SPREAD, "sizes": SPREAD_SIZES, "mode": "validate_only"}
    with TestClient(create_app(database, host_device(), Tokens()), base_url="http://localhost") as api:
        default = api.post("/kernels", json=body).json()["variant"]
        assert (default["name"], default["origin"], default["choices"][0]) == ("residues", "default", "as_written")
        assert default["text"] == spread().compile(*ARRAYS).variant
        pinned = api.post("/kernels", json=body | {"pin": AS_WRITTEN}).json()["variant"]
        assert (pinned["text"], pinned["origin"]) == (SPREAD, "given")
        assert "'residues'" in problem(api.post("/kernels", json=body | {"pin": {"variant": "residue"}}), 422)

        route = f"/kernels/{api.post('/kernels', json=body | {'mode': 'tune'}).json()['kernel_id']}/variant?shapes="
        assert api.get(f"{route}16x64,16x16x8").json() == default
        assert "(16, F, 8)" in api.get(f"{route}16x64,16x8..40x8").json()["text"]
        store(database, AS_WRITTEN)
        assert api.get(f"{route}16x64,16x16x8").json() == pinned | {"origin": "tuned"}
        assert "dimension 2 of Taps" in problem(api.get(f"{route}16x64,16x16x9"), 422)
        assert "too large" in problem(api.get(f"{route}16x{2**40},16x16x8"), 422)
        assert "no kernel" in problem(api.get("/kernels/k1-0/variant"), 404)
