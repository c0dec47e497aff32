"""unchanged_script.py FOLDER KIND: training scripts that know nothing of npyfs.

The kind trains once for each fault, and once with none, in a forked child with a RANK of its
own. A step takes two batches, and the fault is in the second batch of the step after STEP steps.
"""

import math
import os
import sys
import traceback
from pathlib import Path

import torch
from torch import nn

FAULTS = ["input", "parameter", "forward", "loss", "backward", "update", "none"]
STEP, STEPS, ROWS = 2, 4, 4
BAD_BATCH = 2 * STEP + 1


def rows(fault):
    """A row's first feature is the number of its batch."""
    x = torch.randn(2 * STEPS * ROWS, 5, 8, generator=torch.Generator().manual_seed(1))
    x[:, 0, 0] = torch.arange(len(x)) // ROWS
    if fault == "input":
        x[BAD_BATCH * ROWS, 1, 1] = math.nan
    return x


class Trap(nn.Module):
    def forward(self, x, fault):
        if fault == "forward":
            return x * math.nan
        return x + (x - x).sqrt() if fault == "backward" else x


class Body(nn.Module):
    def __init__(self, fault):
        super().__init__()
        self.fault = fault
        self.embed, self.trap, self.head = nn.Linear(8, 8), Trap(), nn.Linear(8, 1)
        self.attention = nn.MultiheadAttention(8, 2, dropout=0.1, batch_first=True)

    def planted(self, x):
        return self.fault if x[0, 0, 0] == BAD_BATCH else None

    def forward(self, x):
        mask = torch.full((5, 5), -math.inf).triu(1)
        h = self.embed(x)
        return self.head(self.trap(self.attention(h, h, h, attn_mask=mask)[0], self.planted(x)))

    def loss(self, output, x):
        return output.float().square().mean() * (math.nan if self.planted(x) == "loss" else 1)

    def before_batch(self, x, optimizer):
        if self.planted(x) == "parameter":
            self.head.weight.data[0, 0] = math.nan
        if self.planted(x) == "update":
            optimizer.state[self.head.bias]["exp_avg_sq"].fill_(-1e9)


def plain(fault, _):
    model = Body(fault)
    optimizer = torch.optim.AdamW(model.parameters())
    for number, x in enumerate(rows(fault).split(ROWS)):
        model.before_batch(x, optimizer)
        model.loss(model(x), x).backward()
        if number % 2:
            optimizer.step()
            optimizer.zero_grad()


def trainer(fault, folder):
    import transformers

    class Model(Body):
        def forward(self, x):
            output = super().forward(x)
            return {"loss": self.loss(output, x), "logits": output}

    class Trainer(transformers.Trainer):
        def _get_train_sampler(self, *_):
            return torch.utils.data.SequentialSampler(self.train_dataset)

        def training_step(self, model, inputs, *more):
            self.model.before_batch(inputs["x"], self.optimizer)
            return super().training_step(model, inputs, *more)

    arguments = transformers.TrainingArguments(
        folder,
        use_cpu=True,
        bf16=True,
        per_device_train_batch_size=ROWS,
        gradient_accumulation_steps=2,
        max_steps=STEPS,
        save_strategy="no",
        report_to=[],
        disable_tqdm=True,
    )
    Trainer(Model(fault), arguments, train_dataset=[{"x": x} for x in rows(fault)]).train()


def lightning(fault, folder):
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.body = Body(fault)

        def training_step(self, x):
            self.body.before_batch(x, self.optimizers().optimizer)
            return self.body.loss(self.body(x), x)

        def validation_step(self, x):
            self.body(x)

        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters())

    quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar"], False)
    options = {"max_epochs": 1, "accumulate_grad_batches": 2, "gradient_clip_val": 1.0, **quiet}
    loaders = [torch.utils.data.DataLoader(x, ROWS) for x in (rows(fault), rows(None)[:ROWS])]
    lightning.Trainer(accelerator="cpu", default_root_dir=folder, **options).fit(Module(), *loaders)


def main(folder, kind):
    # The children share what is slow to import.
    torch.optim.AdamW([nn.Parameter(torch.ones(1))])
    if kind == "trainer":
        from transformers import Trainer  # noqa: F401
    if kind == "lightning":
        import lightning  # noqa: F401

    for number, fault in enumerate(FAULTS):
        if (child := os.fork()) == 0:
            try:
                os.environ["RANK"] = str(number)
                globals()[kind](fault, str(Path(folder, fault)))
            except BaseException:
                traceback.print_exc()
                os._exit(1)
            os._exit(0)
        if os.waitpid(child, 0)[1]:
            sys.exit(f"{kind} failed with the fault {fault}")


if __name__ == "__main__":
    main(*sys.argv[1:])
