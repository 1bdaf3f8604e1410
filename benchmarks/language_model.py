"""examples/language_model.py beside transformers.

python benchmarks/language_model.py cpu [--random]  checks the greedy tokens, and times decoding.
python benchmarks/language_model.py cuda            checks the gradients, and times a training step.

Only `cpu` without `--random` downloads the model. `--task` chooses the other task for a device.
"""

import argparse
import copy
import itertools
import multiprocessing
import os
import runpy
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import torch
from harness import EXAMPLES, compare, print_table

from cubec import kernels
from cubec.tools.bench.comparing import Check
from cubec.tools.bench.timing import Effort, Timer

EXAMPLE = runpy.run_path(str(EXAMPLES / "language_model.py"), run_name="language_model")
Llama, padded = EXAMPLE["Llama"], EXAMPLE["padded"]

SMOL_LM = {
    "vocab_size": 49152,
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_hidden_layers": 30,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "rms_norm_eps": 1e-5,
    "rope_parameters": {"rope_type": "default", "rope_theta": 1e5},
    "tie_word_embeddings": True,
}
TINY = SMOL_LM | {"vocab_size": 256, "hidden_size": 144, "intermediate_size": 128, "num_hidden_layers": 2}
QUESTIONS = [
    "Explain why the sky is blue.",
    "Write a long story about a lighthouse keeper who finds a message in a bottle.",
    "How does a compiler work?",
    "Describe the water cycle, step by step, for a child of ten.",
]
NEW_TOKENS = 16
TRAINING_EFFORT = Effort(rounds=9, calls=2)


def random_model(sizes, device):
    from transformers import LlamaConfig, LlamaForCausalLM

    torch.manual_seed(0)
    with torch.device(device):
        return LlamaForCausalLM(LlamaConfig(**sizes))


# Decoding


def their_tokens(model, tokens, positions, count):
    """The loop of `generate`, without its processors and stopping criteria, which would only add time."""
    cache, mask, positions = None, positions >= 0, positions.clamp(min=0)
    for _ in range(count):
        with torch.inference_mode():
            output = model(
                tokens, attention_mask=mask, position_ids=positions, past_key_values=cache, logits_to_keep=1
            )
        cache, tokens, positions = output.past_key_values, output.logits.argmax(-1), positions[:, -1:] + 1
        mask = torch.nn.functional.pad(mask, (0, 1), value=True)
        yield tokens[:, 0]


def same_tokens(exact):
    return Check(lambda run: (run() != exact).double().mean().item(), 0.0)


def decoding_row(name, ours, theirs, prompts):
    def whole(generate, **options):
        return torch.stack(list(generate(*batch, NEW_TOKENS, **options)))

    def after_prefill(generate):
        """Each run goes on from the last, so that the prompt is read only once."""
        steps = generate(*batch, 1 + NEW_TOKENS * (3 + 2 * effort.rounds))
        next(steps)
        return lambda: torch.stack(list(itertools.islice(steps, NEW_TOKENS - 1)))

    batch, effort = padded(prompts, theirs.device), Effort(rounds=3)
    generators = {"cubec": ours.generate, "transformers": partial(their_tokens, theirs)}
    exact = whole(generators["transformers"])
    for chunk in (7, 256):
        torch.testing.assert_close(whole(ours.generate, chunk=chunk), exact)
    runs = {name: after_prefill(generate) for name, generate in generators.items()}
    return compare(name, runs, same_tokens(exact[1:]), effort)


def decode(device, sizes, is_random):
    if is_random:
        # With the usual small weights, the model would only repeat its last token.
        theirs = random_model(sizes | {"initializer_range": 0.1}, device).eval()
        prompts = [torch.randint(sizes["vocab_size"], (length,)).tolist() for length in (37, 48, 30, 44)]
    else:
        from transformers import AutoModelForCausalLM, AutoTokenizer

        theirs = AutoModelForCausalLM.from_pretrained(EXAMPLE["NAME"], dtype=torch.float32).to(device)
        prompts = list(
            map(partial(EXAMPLE["chat_prompt"], AutoTokenizer.from_pretrained(EXAMPLE["NAME"])), QUESTIONS)
        )
    ours = Llama(theirs.config, theirs.state_dict())
    batches = {"one sequence": prompts[:1], "4, padded": prompts, "8, padded": 2 * prompts}
    rows = (decoding_row(name, ours, theirs, batch) for name, batch in batches.items())
    print_table(f"Decoding {NEW_TOKENS - 1} tokens in f32", rows)


# Training


def step(model, tokens):
    """The loss and the gradients."""
    model.zero_grad()
    loss = (
        model.loss(tokens) if isinstance(model, Llama) else model(tokens, labels=tokens, use_cache=False).loss
    )
    loss.backward()
    return model, loss.detach()


def results(model, loss):
    """In the example's order, whichever model it is."""
    if isinstance(model, Llama):
        return [loss, *(each.grad for each in model.parameters())]
    gradients = {name: each.grad for name, each in model.named_parameters()}
    return [loss, *(each.detach() for each in Llama(model.config, gradients).parameters())]


def training_row(exact_model, models, shape):
    def error_of(run):
        pairs = zip(results(*run()), exact, strict=True)
        loss, *gradients = (((found.float() - each).norm() / each.norm()).item() for found, each in pairs)
        print(f"{name}: relative error of the loss {loss:.1e}, of the worst gradient {max(gradients):.1e}")
        return torch.tensor([50 * loss, *gradients]).max().item()  # A NaN stays.

    name, device = "{} x {} tokens".format(*shape), exact_model.device
    tokens = torch.randint(exact_model.config.vocab_size, shape, device=device)
    exact = results(*step(exact_model, tokens))
    runs = {label: partial(step, model, tokens) for label, model in models.items()}
    timer = Timer(partial(torch.get_device_module(device).synchronize))
    return compare(name, runs, Check(error_of, 0.1), TRAINING_EFFORT, timer)


def graph_row(model, shape):
    def replay():
        graph.replay()
        return captured

    tokens, graph = torch.randint(model.config.vocab_size, shape, device="cuda"), torch.cuda.CUDAGraph()
    exact = results(*step(model, tokens))[1].float()
    with torch.cuda.graph(graph):
        captured = results(*step(model, tokens))[1]
    runs = {"CUDA graph": replay, "eager": lambda: results(*step(model, tokens))[1]}
    check = Check(lambda run: ((run() - exact).norm() / exact.norm()).item(), 0.01)
    return compare(
        "{} x {} tokens".format(*shape), runs, check, TRAINING_EFFORT, Timer(torch.cuda.synchronize)
    )


def compile_part(device, sizes, shape, part):
    """Runs a part of the step, forward and backward, which leaves its kernels in the disk cache."""

    def zeros(*lengths):
        return torch.zeros(lengths, device=device, dtype=torch.bfloat16, requires_grad=True)

    width, heads, shared = sizes["hidden_size"], sizes["num_attention_heads"], sizes["num_key_value_heads"]
    qkv = zeros(*shape, heads + 2 * shared, width // heads)
    positions = torch.arange(shape[1], device=device).expand(shape)
    match part:
        case (rows, columns):
            results = [kernels.matmul(zeros(*shape, columns), zeros(rows, columns).T)]
        case "attention":
            q, k, v = (each.transpose(1, 2) for each in qkv.split([heads, shared, shared], 2))
            results = [kernels.attention(q, k, v, causal=True)]
        case "loss":
            results = [kernels.cross_entropy(zeros(*shape, sizes["vocab_size"]), positions.contiguous())]
        case "the rest":
            results = [
                kernels.rms_norm(zeros(*shape, width), zeros(width), sizes["rms_norm_eps"]),
                EXAMPLE["rotary"](qkv, positions, heads + shared, 1e5),
                EXAMPLE["swiglu"](zeros(*shape, 2 * sizes["intermediate_size"])),
            ]
    torch.autograd.backward(results, [torch.zeros_like(each) for each in results])


def train(device, sizes, shapes):
    start, width, inner = time.perf_counter(), sizes["hidden_size"], sizes["intermediate_size"]
    qkv = width + 2 * sizes["num_key_value_heads"] * width // sizes["num_attention_heads"]
    weights = [(qkv, width), (width, width), (2 * inner, width), (width, inner), (sizes["vocab_size"], width)]
    jobs = [
        *itertools.product(shapes, weights),
        *((shapes[0], part) for part in ("attention", "loss", "the rest")),
    ]
    # A GPU needs some 35 kernels, so other processes compile them while this one imports transformers.
    # They are forked before CUDA starts here. The step itself meets any error that they do.
    with ProcessPoolExecutor(
        min(len(jobs), len(os.sched_getaffinity(0))), multiprocessing.get_context("fork")
    ) as pool:
        for job in jobs:
            pool.submit(compile_part, device, sizes, *job)
        exact_model = random_model(sizes, device)
        theirs = copy.deepcopy(exact_model)
        # `Module.bfloat16` would also round the frequencies of the rotary embedding.
        for wide, narrow in zip(exact_model.parameters(), theirs.parameters(), strict=True):
            narrow.data = narrow.data.bfloat16()
            wide.data = narrow.data.float()
        exact_model.set_attn_implementation("eager")
    print(f"Compiling and building the models took {time.perf_counter() - start:.1f} s", flush=True)
    models = {"cubec": Llama(theirs.config, theirs.state_dict()), "transformers": theirs}
    print_table("A training step in bf16", (training_row(exact_model, models, shape) for shape in shapes))
    if device == "cuda":
        rows = (graph_row(models["cubec"], shape) for shape in shapes)
        print_table("The same step of cubec's, with and without the host's time", rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("device", choices=["cpu", "cuda"])
    parser.add_argument("--task", choices=["decode", "train"])
    parser.add_argument("--random", action="store_true", help="decode with random weights")
    parser.add_argument("--tiny", action="store_true", help="a tiny model with random weights")
    options = parser.parse_args()
    sizes = TINY if options.tiny else SMOL_LM
    if (options.task or {"cpu": "decode", "cuda": "train"}[options.device]) == "decode":
        decode(options.device, sizes, options.random or options.tiny)
    else:
        train(options.device, sizes, [(2, 32)] if options.tiny else [(8, 1024), (2, 1024)])
