import subprocess
import sys

import jax
import numpy as np
import pytest
from flax import nnx

from t2t.backends.cpu import build
from t2t.backends.cpu.kernels import CpuKernels
from t2t.backends.decoding_kernels import ANY_TOKEN, Kernels, top_k
from t2t.model.attention import scaled_dot_product_attention
from t2t.model.layers import normalize
from t2t.model.matmul import DecodingScale
from t2t.runtime import machine

SHAPES = [
    (1, 32, 4),
    (4, 64, 67),
    (7, 96, 331),
    (40, 2048, 130),
    (3, 17, 9),
    (2, 32, 3),
    (131, 64, 130),
    (150, 32, 300),
    (9, 32, 15),
    (49, 40, 33),
]


@pytest.fixture(params=["plain", "cpu", "avx2", "avx2 in threads"])
def kernels(request):
    name = request.param
    if "avx2" in name and not (jax.default_backend() == "cpu" and build.is_available()):
        pytest.skip("needs an x86 CPU and g++")
    if name == "plain":
        return Kernels()
    return CpuKernels(has_avx2="avx2" in name, threads=3 if "threads" in name else 1)


ON_A_CPU = pytest.mark.parametrize("kernels", ["cpu", "avx2", "avx2 in threads"], indirect=True)


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


@pytest.mark.parametrize(("rows", "inputs", "outputs"), SHAPES)
def test_products_equal_numpys(kernels, rows, inputs, outputs):
    x, weight = normal(rows, inputs), normal(outputs, inputs)
    with jax.default_matmul_precision("highest"):
        np.testing.assert_allclose(kernels.product(x, weight), x @ weight.T, atol=3e-4)

    # Whole numbers, with each row's largest neighbours at 127 together, lose nothing in rounding.
    x, weight = np.clip(40 * x, -63, 63).round(), np.clip(200 * weight, -127, 127).astype(np.int8)
    x[:, :2], scales = (64, 63), 1 + normal(outputs) ** 2
    expected = (x.astype(int) @ weight.T.astype(int)) * scales
    np.testing.assert_allclose(kernels.product(x, weight, scales), expected, rtol=1e-6)


@pytest.mark.parametrize("rows", [2, 24])
@pytest.mark.parametrize("size", [1, 9, 17, 42, 63])
def test_the_largest_integer_products_are_exact(kernels, rows, size):
    """The 16-bit sums are as full as they get: every input has the sign of its weight, or none."""
    x = np.full((rows, 256), size, "f4") * np.resize([1, -1], (rows, 1)).astype("f4")
    x[:, :2] = 64, 63
    weight = np.resize(np.int8([127, -128, -127]), (16, 1)).repeat(256, axis=1)
    found = kernels.product(x, weight, np.ones(16, "f4"))
    np.testing.assert_array_equal(found, x.astype(int) @ weight.T.astype(int))


@pytest.mark.parametrize("count", [0, 3, 5, 17, 40])
def test_a_needed_row_is_the_same_whichever_others_are_needed(kernels, count):
    x, weight, scales = normal(40, 64), normal(50, 64), 1 + normal(50) ** 2
    needed, whole = normal(40).argsort() < count, (40 * weight).clip(-127, 127).astype(np.int8)
    some, every = (kernels.product(x, whole, scales, rows) for rows in (needed, None))
    np.testing.assert_array_equal(some[needed], every[needed])
    assert np.isfinite(some).all()
    with jax.default_matmul_precision("highest"):
        some = kernels.product(x, weight, needed=needed)
    np.testing.assert_allclose(some[needed], (x @ weight.T)[needed], atol=1e-4)


@pytest.mark.parametrize(("size", "k"), [(5, 2), (9, 8), (50, 1), (1003, 8), (4096, 40)])
def test_the_best_extensions_are_those_of_a_full_sort(kernels, size, k):
    logits, scores = 3 * normal(3, 2, size), normal(3, 2)
    banned = normal(3, 1, size) > 1
    banned[0, 0, logits[0, 0].argmax()], banned[1, 0, -1] = True, False
    logits[1, 1, -1] = 20  # It lies beyond the last whole vector.
    needed, only = np.ones((3, 2), bool), np.array([ANY_TOKEN, ANY_TOKEN, 3])
    banned[2, 0, 3] = False
    found = kernels.best_extensions(
        logits, banned, only, needed, lambda x: x + scores[..., None], k
    )
    banned[2, 0] = np.arange(size) != 3
    totals = logits - np.log(np.exp(np.float64(logits)).sum(2, keepdims=True)) + scores[..., None]
    totals = np.where(banned, -np.inf, totals).reshape(3, -1)
    places = np.argsort(-totals)[:, :k]
    np.testing.assert_allclose(found[0], np.take_along_axis(totals, places, 1), atol=1e-4)
    exists = np.isfinite(found[0])
    np.testing.assert_array_equal(np.array(found[1:])[:, exists], np.divmod(places[exists], size))


@pytest.mark.parametrize(("width", "slots", "queries"), [(24, 9, 1), (64, 37, 4), (16, 16, 16)])
@pytest.mark.parametrize("dtype", ["f2", "f4"])
@pytest.mark.parametrize("kernels", ["avx2"], indirect=True)
def test_a_step_reads_only_the_keys_that_its_mask_allows(kernels, dtype, width, slots, queries):
    asked = normal(3, 2, queries, width)
    keys, values = normal(2, 3, 2, slots, width).astype(dtype)
    mask = (normal(3, 1, slots) > 0) | (np.arange(slots) == slots - 1)
    with jax.default_matmul_precision("highest"):
        arrays = map(jax.numpy.asarray, (asked, np.float32(keys), np.float32(values), mask))
        expected = scaled_dot_product_attention(*arrays)
    keys, values = (np.where(mask[..., None], x, np.nan).astype(dtype) for x in (keys, values))
    found = kernels.attend(asked, keys, values, mask, needed=np.ones((3, queries), bool))
    np.testing.assert_allclose(found, expected, atol=1e-5)


@ON_A_CPU
@pytest.mark.parametrize(
    ("width", "slots", "biased"),
    [(32, 1, 1), (64, 37, 1), (32, 9, 4), (96, 9, 4), (24, 9, 1), (5, 9, 4)],
)
def test_attention_equals_equation_1(kernels, width, slots, biased):
    queries, bias = 3 * normal(3, 2, 4, width), normal(3, 2, biased, slots)
    keys, values = normal(2, 3, 2, slots, width)
    mask = (normal(3, 4, slots) > 0) | (np.arange(slots) == slots - 1)
    with jax.default_matmul_precision("highest"):
        found = kernels.attend(queries, keys, values, mask, bias)
        arrays = map(jax.numpy.asarray, (queries, keys, values, mask))
        expected = scaled_dot_product_attention(*arrays, bias=jax.numpy.asarray(bias))
    np.testing.assert_allclose(found, expected, atol=1e-5)


@ON_A_CPU
@pytest.mark.parametrize(
    ("width", "length", "biased"), [(32, 9, 1), (64, 53, 53), (48, 48, 1), (24, 20, 1)]
)
def test_an_encoders_attention_equals_equation_1(kernels, width, length, biased):
    queries, keys, values = 2 * normal(3, 3, 2, length, width)
    bias, places = normal(3, 2, biased, length), np.arange(length)
    mask = (normal(3, length, length) > -1) & (places < np.array([2, 30, 99])[:, None, None])
    mask[:, :, 0] = True
    with jax.default_matmul_precision("highest"):
        found = kernels.attend(queries, keys, values, mask, bias)
        arrays = map(jax.numpy.asarray, (queries, keys, values, mask))
        expected = scaled_dot_product_attention(*arrays, bias=jax.numpy.asarray(bias))
    np.testing.assert_allclose(found, expected, atol=3e-5)


def test_a_number_that_is_not_finite_spoils_only_its_row_of_an_integer_product(kernels):
    x = normal(70, 64)
    x[66, 3], x[5], x[20] = np.nan, np.nan, np.inf
    found = kernels.product(x, np.ones((16, 64), np.int8), np.ones(16, "f4"))
    assert np.flatnonzero(np.isnan(found).any(axis=1)).tolist() == [5, 20, 66]


@pytest.mark.parametrize("columns", [3, 8, 1007])
def test_log_softmax_equals_its_definition_and_keeps_what_is_not_finite(kernels, columns):
    x = normal(4, columns) * np.float32([[0.1], [3], [50], [1]])
    x[3, 1] = np.nan
    with np.errstate(invalid="ignore"):
        expected = x - np.logaddexp.reduce(x.astype(float), axis=1, keepdims=True)
    np.testing.assert_allclose(kernels.log_softmax(x), expected, atol=1e-5, rtol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("lacking", [{"avx512_vnni"}, {"avx512bw", "avx512_vnni"}])
def test_the_products_are_right_as_built_for_an_older_cpu(lacking, tmp_path):
    """A process holds one build of the kernels, so the products' tests run again in another."""
    if not build.is_available():
        pytest.skip("needs an x86 CPU and g++")
    features = machine.cpu_features() - lacking
    arguments = [__file__, "--no-skips", f"--basetemp={tmp_path}/child"]
    arguments += ["-k", "avx2 and (product or needed) and not older"]
    code = (
        "import pytest, sys; from t2t.runtime import machine; "
        f"machine.cpu_features = lambda: {features!r}; sys.exit(pytest.main({arguments!r}))"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_a_machine_without_a_compiler_goes_without(monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    code = "from t2t.backends.cpu import build; print(build.is_available())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


@pytest.mark.parametrize(("columns", "center"), [(64, True), (64, False), (5, True)])
def test_normalizing_equals_its_definition(kernels, columns, center):
    x, ones, kernel = 3 + normal(2, 3, columns), jax.numpy.ones(columns), kernels.norm(columns)
    scale = DecodingScale(ones, kernel=kernel) if kernel else nnx.Param(ones)
    centred = x - center * x.mean(axis=2, keepdims=True)
    expected = centred / np.sqrt((centred**2).mean(axis=2, keepdims=True) + 0.1)
    found = normalize(jax.numpy.asarray(x), scale, 0.1, center)
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_an_accelerator_s_int8_product_pads_odd_sizes_for_cublas():
    random = np.random.default_rng(0)
    x, scales = np.float32(random.normal(size=(5, 6))), np.ones(7, np.float32)
    weight = random.integers(-127, 128, (7, 6), np.int8)
    product = jax.jit(Kernels().product)
    assert "(tensor<8x8xi8>, tensor<8x8xi8>)" in product.lower(x, weight, scales).as_text()
    np.testing.assert_allclose(product(x, weight, scales), x @ weight.T, atol=10)


@pytest.mark.parametrize("columns", [5, 128, 129, 256, 300, 1500])
@pytest.mark.parametrize("k", [1, 8])
def test_the_largest_few_are_those_that_sorting_finds(columns, k):
    x = np.random.default_rng(columns).normal(size=(6, 3, columns)).astype(np.float32)
    x[0, :, -20:] += 9  # Around the last block, which overlaps the one before it.
    x[1, :, max(0, columns - 128) :][:, :4] += 9
    x[2, 1:] = -np.inf
    values, parts, places = jax.jit(top_k, static_argnums=1)(x, k)
    expected = -np.sort(-x.reshape(6, -1))[:, :k]
    np.testing.assert_array_equal(values, expected)
    is_real = np.isfinite(expected)
    np.testing.assert_array_equal(
        x[np.arange(6)[:, None], parts, places][is_real], expected[is_real]
    )
