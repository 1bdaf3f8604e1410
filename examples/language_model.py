"""A language model of Llama's architecture on PyTorch's tensors, with cubec's kernels.

    pip install torch transformers
    python examples/language_model.py "What is a GPU?" "Name three rivers of Europe."

transformers only fetches the weights and tokenises the text. A batch is padded on the left, and the padding
has negative positions.
"""

import sys
from typing import TypeVar

import torch
from torch import nn

import cubec.torch
from cubec import kernels, tile
from cubec.lang import Comptime, MutTensor, Tensor, cos, cube_pos_x, cube_pos_y, exp, f32, i64, sin

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
IGNORED = -100
T = TypeVar("T")

# The rotary embedding and the cache. Both kernels take [batch, length, heads, depth], a token for each cube.


@tile.kernel
def rotate_heads(
    x: Tensor[T, 4],
    positions: Tensor[i64, 2],
    y: MutTensor[T, 4],
    rotated: Comptime[int],
    theta: f32,
    sign: f32,
    shape: Comptime[tuple[int, int]],
):
    """Turns each pair (i, i + depth / 2) of the first `rotated` heads, and copies the other heads."""
    token, sequence, (heads, half) = cube_pos_x(), cube_pos_y(), shape
    angles = sign * f32(positions[sequence, token]) / theta ** (tile.arange(half).astype(f32) / half)
    is_rotated = tile.arange(heads)[:, None] < rotated
    c, s = tile.where(is_rotated, cos(angles), 1), tile.where(is_rotated, sin(angles), 0)
    low, high = (tile.load(x, (sequence, token, 0, start), shape).astype(f32) for start in (0, half))
    tile.store(y, (sequence, token, 0, 0), low * c - high * s)
    tile.store(y, (sequence, token, 0, half), high * c + low * s)


@tile.kernel
def append(x: Tensor[T, 4], positions: Tensor[i64, 2], cache: MutTensor[T, 4], depth: Comptime[int]):
    """The padding lies before the cache's edge, so its stores are dropped."""
    token, sequence = cube_pos_x(), cube_pos_y()
    for head in range(x.shape[2]):
        row = tile.load(x, (sequence, token, head, 0), (depth,))
        tile.store(cache, (sequence, positions[sequence, token], head, 0), row)


def rotate(x, positions, rotated, theta, sign):
    y, (batch, length, heads, depth) = x.new_empty(x.shape), x.shape
    shape = 1 << (int(heads) - 1).bit_length(), depth // 2
    rotate_heads.launch((length, batch), x, positions, y, rotated, theta, sign, shape)
    return y


def rotary_backward(dy: torch.Tensor, positions: torch.Tensor, rotated: int, theta: float) -> torch.Tensor:
    return rotate(dy, positions, rotated, theta, -1.0)


@cubec.torch.op(backward=rotary_backward, name="language_model::rotary")
def rotary(x: torch.Tensor, positions: torch.Tensor, rotated: int, theta: float) -> torch.Tensor:
    return rotate(x, positions, rotated, theta, 1.0)


# SwiGLU. The last axis holds the gates, and then the values that they scale.


def gated(gate, up):
    return gate / (1 + exp(-gate)) * up


def gate_gradient(dy, gate, up):
    sigmoid = 1 / (1 + exp(-gate))
    return dy * up * sigmoid * (1 + gate * (1 - sigmoid))


def swiglu_backward(dy: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    dx = x.new_empty(x.shape)
    (gate, up), (dgate, dup) = x.chunk(2, -1), dx.chunk(2, -1)
    kernels.map(gate_gradient, dy, gate, up, out=dgate)
    kernels.map(gated, gate, dy, out=dup)
    return dx


@cubec.torch.op(backward=swiglu_backward, name="language_model::swiglu")
def swiglu(x: torch.Tensor) -> torch.Tensor:
    return kernels.map(gated, *x.chunk(2, -1))


# The model

LAYER_WEIGHTS = {
    "attention_norm": ["input_layernorm"],
    "qkv": ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
    "attention_out": ["self_attn.o_proj"],
    "mlp_norm": ["post_attention_layernorm"],
    "gate_up": ["mlp.gate_proj", "mlp.up_proj"],
    "down": ["mlp.down_proj"],
}
"""The weights of a checkpoint that each of a layer's joins, so that one matmul does the work of several."""


class Layer(nn.Module):
    def __init__(self, config, weights, number):
        super().__init__()
        self.heads, self.shared_heads = config.num_attention_heads, config.num_key_value_heads
        self.eps, self.theta = config.rms_norm_eps, float(config.rope_parameters["rope_theta"])
        for name, parts in LAYER_WEIGHTS.items():
            joined = torch.cat([weights[f"model.layers.{number}.{part}.weight"] for part in parts])
            self.register_parameter(name, nn.Parameter(joined.t()))

    def forward(self, x, positions, cache, **visible):
        """`x` has a row for each token of the batch."""
        heads, shared = self.heads, self.shared_heads
        qkv = kernels.matmul(kernels.rms_norm(x, self.attention_norm, self.eps), self.qkv)
        qkv = rotary(
            qkv.view(*positions.shape, heads + 2 * shared, -1), positions, heads + shared, self.theta
        )
        if cache is None:
            q, k, v = qkv.split([heads, shared, shared], 2)
        else:
            append.launch(positions.shape[::-1], qkv[:, :, heads:], positions, cache, qkv.shape[-1])
            q, (k, v) = qkv[:, :, :heads], cache.chunk(2, 2)
        y = kernels.attention(q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2), **visible)
        x = x + kernels.matmul(y.transpose(1, 2).reshape(len(x), -1), self.attention_out)
        y = swiglu(kernels.matmul(kernels.rms_norm(x, self.mlp_norm, self.eps), self.gate_up))
        return x + kernels.matmul(y, self.down)


class Llama(nn.Module):
    """Takes the configuration and the `state_dict` of a `LlamaForCausalLM`."""

    def __init__(self, config, weights):
        super().__init__()
        is_plain = config.rope_parameters["rope_type"] == "default" and config.hidden_act == "silu"
        if not (is_plain and config.tie_word_embeddings) or any(name.endswith(".bias") for name in weights):
            raise ValueError(
                f"this model needs a tied embedding, SiLU, unscaled RoPE and no bias, as in {NAME}"
            )
        self.config = config
        self.embedding = nn.Parameter(weights["model.embed_tokens.weight"].clone())
        self.layers = nn.ModuleList(Layer(config, weights, at) for at in range(config.num_hidden_layers))
        self.norm = nn.Parameter(weights["model.norm.weight"].clone())

    def forward(self, tokens, positions, caches=None, **visible):
        """`visible` has the options of `kernels.attention` that say which keys a query sees."""
        x = nn.functional.embedding(tokens.flatten(), self.embedding)
        for number, layer in enumerate(self.layers):
            x = layer(x, positions, None if caches is None else caches[number], **visible)
        return x.unflatten(0, tokens.shape)

    def logits(self, x):
        return kernels.matmul(kernels.rms_norm(x, self.norm, self.config.rms_norm_eps), self.embedding.T)

    def loss(self, tokens, positions=None):
        """The mean cross-entropy of each next token. Only a padded batch needs `positions`."""
        targets, mask = nn.functional.pad(tokens[:, 1:], (0, 1), value=IGNORED), None
        if positions is None:
            positions = torch.arange(tokens.shape[1], device=tokens.device).expand_as(tokens)
        else:
            targets, mask = targets.masked_fill(positions < 0, IGNORED), positions[:, None, None] >= 0
        losses = kernels.cross_entropy(self.logits(self(tokens, positions, causal=True, mask=mask)), targets)
        return losses.float().sum() / (targets != IGNORED).sum()

    @torch.inference_mode()
    def generate(self, tokens, positions, count, chunk=256):
        """Yields each sequence's likeliest next token, `count` times. It reads `chunk` tokens at a time."""
        config, (batch, length) = self.config, tokens.shape
        shape = len(self.layers), batch, length + count, 2 * config.num_key_value_heads, config.head_dim
        caches = self.embedding.new_empty(shape).unbind()
        for _ in range(count):
            for part, places in zip(tokens.split(chunk, 1), positions.split(chunk, 1), strict=True):
                # A cache holds no padding, so each sequence has its own number of keys.
                lengths = (places[:, -1] + 1).clamp(min=0)
                x = self(part, places, caches, causal="lower_right", key_lengths=lengths)
            tokens, positions = kernels.argmax(self.logits(x[:, -1:]), -1), lengths[:, None]
            yield tokens[:, 0]


def padded(prompts, device="cpu"):
    """The tokens and the positions of a batch, from a list of tokens for each sequence."""
    length = max(map(len, prompts))
    tokens = [[0] * (length - len(prompt)) + prompt for prompt in prompts]
    positions = [range(len(prompt) - length, len(prompt)) for prompt in prompts]
    return torch.tensor(tokens, device=device), torch.tensor(positions, device=device)


def chat_prompt(tokenizer, question):
    messages = [{"role": "user", "content": question}]
    return tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]


def main(questions):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    device, dtype = ("cuda", torch.bfloat16) if torch.cuda.is_available() else ("cpu", torch.float32)
    tokenizer = AutoTokenizer.from_pretrained(NAME)
    checkpoint = AutoModelForCausalLM.from_pretrained(NAME, dtype=dtype)
    model = Llama(checkpoint.config, checkpoint.state_dict()).to(device)

    answers, end = [[] for _ in questions], tokenizer.eos_token_id
    for tokens in model.generate(*padded([chat_prompt(tokenizer, each) for each in questions], device), 100):
        for answer, token in zip(answers, tokens.tolist(), strict=True):
            if end not in answer:
                answer.append(token)
        if all(end in answer for answer in answers):
            break
    for question, answer in zip(questions, answers, strict=True):
        print(f"> {question}\n{tokenizer.decode(answer, skip_special_tokens=True)}\n")


if __name__ == "__main__":
    main(sys.argv[1:] or ["What is the capital of France?"])
