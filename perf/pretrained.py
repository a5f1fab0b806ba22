"""Checks pretrained models under torch.compile against eager PyTorch, with every operator in akgpy's kernels.

It downloads about 1 GB from the Hugging Face hub. The error is the largest difference, as a share of the
largest output, and must stay below 1e-3. BERT runs at ten lengths, and may compile at most twice.
"""

import time

import harness

TOLERANCE = 1e-3
LENGTHS = 16, 40, 7, 128, 61, 33, 200, 9, 97, 512
TEXT = "A kernel generator that picks its tiles by analysis has to give the right numbers first. " * 40


def bert(torch, transformers, name):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    settings = {"truncation": True, "padding": "max_length", "return_tensors": "pt"}
    batches = [dict(tokenizer([TEXT, TEXT[: 2 * n]], max_length=n, **settings)) for n in LENGTHS]
    return transformers.AutoModel.from_pretrained(name), batches, "last_hidden_state"


def gpt(torch, transformers, name):
    tokens = transformers.AutoTokenizer.from_pretrained(name)(TEXT[:300], return_tensors="pt")
    return transformers.AutoModelForCausalLM.from_pretrained(name), [dict(tokens)], "logits"


def resnet(torch, transformers, name):
    images = torch.nn.functional.interpolate(torch.randn(2, 3, 14, 14), size=224, mode="bicubic")
    model = transformers.AutoModelForImageClassification.from_pretrained(name)
    return model, [{"pixel_values": images}], "logits"


MODELS = {"google-bert/bert-base-uncased": bert, "openai-community/gpt2": gpt, "microsoft/resnet-50": resnet}


def main():
    parser = harness.parser(__doc__)
    parser.add_argument("--only", nargs="+", choices=MODELS, default=MODELS, metavar="MODEL")
    options = parser.parse_args()
    harness.require("torch", "transformers")
    torch = harness.start_torch(options.threads)
    import transformers

    import akgpy

    figures, faults = {}, {}
    for name in options.only:
        torch.manual_seed(0)
        model, batches, result = MODELS[name](torch, transformers, name)
        compiled = torch.compile(model.eval(), backend="akgpy", fullgraph=True, options={"strict": True})
        before, errors = sum(graph.compilations for graph in akgpy.torch_report()), []
        for batch in batches:
            start = time.perf_counter()
            ours = compiled(**batch)[result]
            seconds, theirs = time.perf_counter() - start, model(**batch)[result]
            errors.append(float((ours - theirs).abs().max() / theirs.abs().max()))
            compilations = sum(graph.compilations for graph in akgpy.torch_report()) - before
            print(
                f"{name} {tuple(ours.shape)}: error {errors[-1]:.1e}, {seconds:.1f} s, {compilations} compiled"
            )
        figures[name] = {"errors": errors, "compilations": compilations}
        if not all(error < TOLERANCE for error in errors) or compilations > 2:
            faults[name] = f"errors up to {max(errors):.1e}, and {compilations} compilations"
    harness.finish(options, figures, faults)


if __name__ == "__main__":
    main()
