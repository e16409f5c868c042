"""Users' loss functions share one call where that changes nothing. The reference is a call for each member."""

from itertools import count

import numpy as np
import pytest
import torch

from truthgap.models.learner import Member, Rows
from truthgap.models.learners import build_learner
from truthgap.models.recipes import load_recipe
from truthgap.models.user_code import isolated_random_state

HEAD = """
import random
import numpy as np
import torch
import torch.nn.functional as F

def ce(logits, labels):
    return F.cross_entropy(logits, labels, reduction="none")
"""
ROW_WISE = {
    "plain": "def loss(logits, labels): return ce(logits, labels)",
    "power": "def loss(logits, labels): return 1 - logits.softmax(1)[torch.arange(len(labels)), labels] ** 0.7",
    "module": "CE = torch.nn.CrossEntropyLoss(reduction='none')\ndef loss(logits, labels): return CE(logits, labels)",
    "class weights": "def loss(logits, labels): return ce(logits, labels) * torch.arange(1, 6).to(logits)[labels]",
    "double": "def loss(logits, labels): return ce(logits.double(), labels)",
}
# Most of these look row-wise in their first calls, or on ordinary values.
OTHERS = {
    "mean": "def loss(logits, labels): return ce(logits - logits.mean(0), labels)",
    "softmax over rows": "def loss(logits, labels): return ce(logits, labels) * logits[:, 0].softmax(0)",
    "batch size": "def loss(logits, labels): return ce(logits, labels) / len(labels)",
    "rare branch": "def loss(logits, labels): return ce(logits, labels) * (1 + (labels.sum() == 60))",
    "rare in numpy": "def loss(logits, labels): return ce(logits, labels) * (1 + int(labels.numpy().sum() == 60))",
    "classes seen": "def loss(logits, labels): return ce(logits, labels) * F.one_hot(labels).float().mean(1)",
    "gradient": """
def loss(logits, labels):
    own = logits * 1
    own.register_hook(lambda gradient: gradient - gradient.mean(0))
    return ce(own, labels)""",
    "writes": "def loss(logits, labels): return ce(logits.mul_(2), labels)",
    "global": "calls = 0\ndef loss(logits, labels):\n    global calls\n    calls += 1\n"
    "    return ce(logits, labels) ** (1 + (calls > 20))",
    "default": "def loss(z, y, seen=[]): return seen.append(1) or ce(z, y) ** (1 + (len(seen) > 20))",
    "decorated": "n = []\n@torch.enable_grad()\ndef loss(z, y): return n.append(1) or ce(z, y) * (len(n) < 40)",
    "class": "class Seen: calls = 0\ndef loss(logits, labels):\n    Seen.calls += 1\n"
    "    return ce(logits, labels) ** (1 + (Seen.calls > 20))",
    "hidden": "calls = (n for n in range(999))\ndef loss(z, y): return ce(z, y) ** (1 + (next(calls) > 20))",
    "torch's draws": "def loss(logits, labels): return ce(logits, labels) * torch.rand(len(labels))",
    "rare draws": "def loss(logits, labels): return ce(logits, labels) * (random.random() > 0.1)",
    "own generator": "rng = np.random.default_rng(0)\ndef loss(z, y): return ce(z, y) * rng.random()",
}
_copies = count()


def trained(folder, code, *, as_reference=False, arguments=({},) * 3, batch_size=32):
    """The logits after four epochs that end in a short batch, and the number of calls that a full batch takes."""
    (folder / "mine.py").write_text(f"{HEAD}\n{code}\n# copy {next(_copies)}, so that its state starts anew\n")
    settings = {"rule": "mine.py:loss", "hidden": [9], "batch_size": batch_size}
    recipes = [load_recipe("dense", settings | {"rule_arguments": own}, folder) for own in arguments]
    rng = np.random.default_rng(0)
    rows = Rows([rng.normal(size=(135, 6)).astype(np.float32) for _ in recipes])
    stack = build_learner([Member(recipe, (seed,)) for seed, recipe in enumerate(recipes)], 6, 5, "compiled")
    stack.start(rows, [rng.integers(5, size=135) for _ in recipes], 4)
    if as_reference:
        stack._functions = None  # so each step goes through the hooks of a rule, member by member
    with isolated_random_state(0):
        for epoch in range(1, 5):
            stack.train_epoch(epoch)
    return stack.logits(rows), None if as_reference else len(stack._functions._shared)


def calls_with_unchanged_results(folder, code, **how):
    logits, n_calls = trained(folder, code, **how)
    assert logits.isfinite().all()
    assert torch.equal(logits, trained(folder, code, as_reference=True, **how)[0])
    return n_calls


@pytest.mark.parametrize("name", ROW_WISE)
def test_a_row_wise_loss_is_called_once_for_the_stack(name, tmp_path):
    assert calls_with_unchanged_results(tmp_path, ROW_WISE[name]) == 1


@pytest.mark.parametrize("name", OTHERS)
def test_a_loss_that_mixes_rows_or_has_state_is_called_for_each_member(name, tmp_path):
    assert calls_with_unchanged_results(tmp_path, OTHERS[name]) == 3


def test_only_members_with_equal_arguments_share_a_call(tmp_path):
    code = "def loss(logits, labels, power): return ce(logits, labels) ** power"
    assert calls_with_unchanged_results(tmp_path, code, arguments=[{"power": p} for p in (2, 1.5, 2, 3, 1.5)]) == 3


def test_state_in_an_argument_stays_each_members_own(tmp_path):
    code = "def loss(logits, labels, seen): return seen.append(1) or ce(logits, labels) ** (1 + (len(seen) > 9))"
    assert calls_with_unchanged_results(tmp_path, code, arguments=[{"seen": []}] * 3) == 3


def test_batches_that_torch_would_round_differently_share_no_call(tmp_path):
    assert calls_with_unchanged_results(tmp_path, ROW_WISE["power"], batch_size=20) == 3
