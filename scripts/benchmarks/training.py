"""What watching costs a training run while nobody reads."""

import contextlib

from pairs import paired, scratch, seconds


def run_vs_none(folder, rounds=21, steps=3, vocabulary=50257):
    """Steps of a small GPT-2 with all that npyfs run turns on | the same steps without

    The model has four layers of width 128, and a batch is 8 by 64. It takes both sides in turn, and
    for the plain side torch gets its own functions back. The step after a change is not timed.
    """
    import torch
    import transformers

    from npyfs.torch import _taps
    from npyfs.torch._discovery import watch_everything

    torch.manual_seed(0)
    config = transformers.GPT2Config(vocab_size=vocabulary, n_layer=4, n_embd=128, n_head=4)
    config.n_positions = 64
    model = transformers.GPT2LMHeadModel(config)
    optimizer = torch.optim.AdamW(model.parameters())

    def step():
        tokens = torch.randint(vocabulary, (8, 64))
        optimizer.zero_grad()
        model(tokens, labels=tokens).loss.backward()
        optimizer.step()

    def timed():
        step()
        return sum(seconds(step) for _ in range(steps))

    def plain():
        _taps.unlisten(job)
        taken = timed()
        _taps.listen(job)
        return taken

    with scratch(folder) as path, contextlib.ExitStack() as cleanup:
        job = watch_everything(str(path / "arena"), model, optimizer, "snapshot")
        cleanup.callback(job.stop)
        step()
        return paired(timed, plain, rounds)


def run_vs_none_short(folder):
    """The same with a vocabulary of 1,000, and so far shorter steps | the same without"""
    return run_vs_none(folder, rounds=61, steps=8, vocabulary=1000)


#: Each benchmark, and the most that its ratio should be.
TARGETS = {run_vs_none: 1.02, run_vs_none_short: 1.02}
