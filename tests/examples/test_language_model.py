"""The language model has the tokens and the gradients of a plain model in PyTorch, in f64."""

import runpy
import subprocess
import sys
from functools import partial
from types import SimpleNamespace

import pytest

import cubec
from cubec.kernels.operations.operation import Operation
from tests.helpers import ROOT
from tests.sampling import slow

torch = pytest.importorskip("torch", reason="needs torch")
functional = torch.nn.functional

EXAMPLE = runpy.run_path(str(ROOT / "examples" / "language_model.py"), run_name="language_model")
Llama, padded = EXAMPLE["Llama"], EXAMPLE["padded"]
WORDS, WIDTH, INNER, DEPTH, THETA = 48, 64, 96, 16, 100.0
CONFIG = SimpleNamespace(
    num_hidden_layers=2,
    num_attention_heads=4,
    num_key_value_heads=2,
    head_dim=DEPTH,
    rms_norm_eps=1e-5,
    rope_parameters={"rope_type": "default", "rope_theta": THETA},
    hidden_act="silu",
    tie_word_embeddings=True,
)
LAYER = {
    "input_layernorm": (WIDTH,),
    "self_attn.q_proj": (WIDTH, WIDTH),
    "self_attn.k_proj": (2 * DEPTH, WIDTH),
    "self_attn.v_proj": (2 * DEPTH, WIDTH),
    "self_attn.o_proj": (WIDTH, WIDTH),
    "post_attention_layernorm": (WIDTH,),
    "mlp.gate_proj": (INNER, WIDTH),
    "mlp.up_proj": (INNER, WIDTH),
    "mlp.down_proj": (WIDTH, INNER),
}
PROMPTS = [[5, 9, 41, 7, 30, 2], [17, 3]]


@pytest.fixture(params=["interp", pytest.param("cpu", marks=slow), "cuda"])
def device(request, monkeypatch):
    """PyTorch's name for it."""
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("this machine has no CUDA device")
    if request.param != "interp":
        return request.param
    # The model names no client, and nor do the calls that autograd makes.
    interp, run = cubec.client("interp", sanitize=False), Operation.run

    def interpreted(self, given, options, stream, client, scalars):
        return run(self, given, options, stream, interp, scalars)

    monkeypatch.setattr(Operation, "run", interpreted)
    for kernel in (EXAMPLE["rotate_heads"], EXAMPLE["append"]):
        monkeypatch.setattr(kernel, "launch", partial(kernel.launch, client=interp))
    return "cpu"


@pytest.fixture
def weights():
    torch.manual_seed(0)
    shapes = {f"layers.{number}.{name}": shape for number in range(2) for name, shape in LAYER.items()}
    shapes |= {"embed_tokens": (WORDS, WIDTH), "norm": (WIDTH,)}
    return {
        f"model.{name}.weight": (0.2 * torch.randn(shape).double() + (len(shape) == 1)).requires_grad_()
        for name, shape in shapes.items()
    }


def plain_logits(weights, tokens):
    """Of one sequence, with no cache and no padding."""

    def normed(x, name):
        return functional.rms_norm(x, (WIDTH,), weights[f"model.{name}.weight"], CONFIG.rms_norm_eps)

    def linear(x, name):
        return x @ weights[f"model.{name}.weight"].T

    def rotated(x):
        pairs = torch.complex(*x.chunk(2, -1)) * torch.exp(1j * angles)
        return torch.cat([pairs.real, pairs.imag], -1)

    angles = torch.arange(len(tokens))[:, None] * THETA ** (-torch.arange(0, DEPTH, 2).double() / DEPTH)
    x = weights["model.embed_tokens.weight"][tokens]
    for layer in ("layers.0", "layers.1"):
        y = normed(x, f"{layer}.input_layernorm")
        q, k, v = (linear(y, f"{layer}.self_attn.{each}_proj") for each in "qkv")
        q, k, v = (each.unflatten(1, (-1, DEPTH)).transpose(0, 1) for each in (q, k, v))
        y = functional.scaled_dot_product_attention(
            rotated(q), rotated(k), v, is_causal=True, enable_gqa=True
        )
        x = x + linear(y.transpose(0, 1).flatten(1), f"{layer}.self_attn.o_proj")
        y = normed(x, f"{layer}.post_attention_layernorm")
        y = functional.silu(linear(y, f"{layer}.mlp.gate_proj")) * linear(y, f"{layer}.mlp.up_proj")
        x = x + linear(y, f"{layer}.mlp.down_proj")
    return linear(normed(x, "norm"), "embed_tokens")


@pytest.mark.parametrize("chunk", [3, pytest.param(256, marks=slow)])
def test_a_padded_batch_gets_the_greedy_tokens(device, weights, chunk):
    """The first chunk of 3 has only padding for the second prompt."""
    expected = [list(prompt) for prompt in PROMPTS]
    for tokens in 4 * expected:
        tokens.append(plain_logits(weights, tokens)[-1].argmax().item())
    model = Llama(CONFIG, weights).to(device, torch.float32)
    found = torch.stack(list(model.generate(*padded(PROMPTS, device), 4, chunk)), 1).tolist()
    assert found == [tokens[-4:] for tokens in expected]
    assert len({*found[0], *found[1]}) > 4, "a model that repeats itself would test little"


@pytest.mark.parametrize("is_padded", [True, pytest.param(False, marks=slow)])
def test_the_loss_and_its_gradients(device, weights, is_padded):
    prompts = PROMPTS if is_padded else [PROMPTS[0], PROMPTS[0][::-1]]
    logits = torch.cat([plain_logits(weights, prompt)[:-1] for prompt in prompts])
    expected = functional.cross_entropy(logits, torch.tensor([*prompts[0][1:], *prompts[1][1:]]))
    expected.backward()
    gradients = Llama(CONFIG, {name: each.grad for name, each in weights.items()}).state_dict()

    model, (tokens, positions) = Llama(CONFIG, weights).to(device, torch.float32), padded(prompts, device)
    loss = model.loss(tokens, positions if is_padded else None)
    loss.backward()
    close = partial(torch.testing.assert_close, rtol=1e-4, atol=1e-5, check_device=False, check_dtype=False)
    close(loss, expected)
    close({name: each.grad for name, each in model.named_parameters()}, dict(gradients))


def test_a_checkpoint_that_it_would_get_wrong_is_refused(weights):
    with pytest.raises(ValueError, match="tied embedding"):
        Llama(SimpleNamespace(**vars(CONFIG) | {"tie_word_embeddings": False}), weights)


@slow
def test_its_operators_pass_opcheck():
    x, positions = torch.randn(2, 3, 5, 16, requires_grad=True), torch.arange(6).reshape(2, 3)
    torch.library.opcheck(EXAMPLE["rotary"], (x, positions, 4, THETA))
    torch.library.opcheck(EXAMPLE["swiglu"], (x,))


@slow
@pytest.mark.parametrize("options", ["--tiny", "--tiny --task train"])
def test_the_benchmark_agrees_with_transformers(options):
    pytest.importorskip("transformers", reason="needs transformers")
    subprocess.run(
        [sys.executable, ROOT / "benchmarks/language_model.py", "cpu", *options.split()], check=True
    )


@slow
def test_the_real_model_answers(monkeypatch):
    pytest.importorskip("transformers", reason="needs transformers")
    if not pytest.importorskip("huggingface_hub").try_to_load_from_cache(
        EXAMPLE["NAME"], "model.safetensors"
    ):
        pytest.skip("needs the model's weights, which examples/language_model.py downloads")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    script = [sys.executable, ROOT / "examples/language_model.py", "What is the capital of France?"]
    assert "The capital of France is Paris." in subprocess.check_output(script, text=True)
