"""Hugging Face's and Lightning's own trainers, as sites."""

import itertools
import subprocess
import sys
from functools import partial

import lightning
import peft
import pytest
import torch
import transformers

from driftsync.coordinator import RunError
from driftsync.workers import current_site
from driftsync.workers.callbacks import HuggingFaceCallback, LightningCallback
from tests.coordinator.loops.loops import network, rows, simulate

pytestmark = pytest.mark.filterwarnings("ignore")


def language_model(lora):
    torch.manual_seed(0)
    sizes = {"vocab_size": 16, "n_positions": 8, "n_embd": 16, "n_layer": 1, "n_head": 2}
    config = transformers.GPT2Config(**sizes, resid_pdrop=0, embd_pdrop=0, attn_pdrop=0)
    model = transformers.GPT2LMHeadModel(config)
    return peft.get_peft_model(model, peft.LoraConfig(r=2, fan_in_fan_out=True)) if lora else model


def hugging_face(site, folder, shared=True, lora=False, **arguments):
    counting = (torch.arange(64)[:, None] + torch.arange(8)) % 16
    data = [{"input_ids": row, "labels": row} for row in counting[site.index :: site.count]]
    arguments = {"max_steps": 12, "learning_rate": 0.01, "logging_steps": 2} | arguments
    arguments |= {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 2}
    trainer = transformers.Trainer(
        language_model(lora),
        transformers.TrainingArguments(folder, disable_tqdm=True, use_cpu=True, **arguments),
        train_dataset=data,
        callbacks=[HuggingFaceCallback()] * shared,
    )
    trainer.train()
    return dict(trainer.model.state_dict())


class Regression(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.network = network()

    def training_step(self, batch):
        return torch.nn.functional.mse_loss(self.network(batch[0]), batch[1])

    def validation_step(self, batch):
        self.log("held_out", self.training_step(batch))

    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), lr=0.1)
        scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.95)
        return [optimizer], [{"scheduler": scheduler, "interval": "step"}]


def with_lightning(site, folder, shared=True):
    trainer = lightning.Trainer(
        max_epochs=12,
        accumulate_grad_batches=2,
        accelerator="cpu",
        default_root_dir=folder,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        callbacks=[LightningCallback()] * shared,
    )
    loader = partial(torch.utils.data.DataLoader, batch_size=None)
    trainer.fit(module := Regression(), loader(rows(site.index, 2)), loader(rows(9, 1)))
    return dict(module.state_dict())


LIBRARIES = pytest.mark.parametrize("fit", [hugging_face, with_lightning])


@LIBRARIES
def test_one_site_and_a_lone_one_train_as_the_library_does(fit, tmp_path):
    expected = fit(current_site(), tmp_path, shared=False)
    torch.testing.assert_close(fit(current_site(), tmp_path), expected)
    found = simulate(partial(fit, folder=tmp_path), 1).result()
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)  # Adam magnifies E's rounding


@pytest.mark.parametrize(
    ("fit", "logged"), [(hugging_face, "grad_norm"), (with_lightning, "held_out")]
)
def test_every_trainer_ends_with_the_runs_model(fit, logged, tmp_path):
    ends = []
    run = simulate(lambda site: ends.append(fit(site, tmp_path)))
    result, report = run.result(), run.report
    torch.testing.assert_close(ends, [result] * 2, atol=0, rtol=0)
    losses = [summary.loss for summary in report.history if summary.loss]
    assert losses[-1] < 0.9 * losses[0] and logged in report.site_logs[1]
    assert report.site_rows == {0: 12, 1: 12}


@pytest.mark.parametrize("fit", [partial(hugging_face, optim="sgd", max_steps=6), with_lightning])
def test_a_resumed_trainer_ends_as_an_unbroken_one(fit, tmp_path):
    """SGD has no state to lose, so only the rate, the data and the last step could differ."""
    train, settings = partial(fit, folder=tmp_path), {"sync": "periodic"}
    run = simulate(train, checkpoint=tmp_path / "run", **settings)
    list(itertools.islice(run.rounds(), 2))
    run.stop()
    whole = simulate(train, **settings)
    assert run.result() and whole.result() and run.report.rows < whole.report.rows
    resumed = simulate(train, checkpoint=tmp_path / "run", resume=True, **settings)
    torch.testing.assert_close(resumed.result(), whole.result())


def test_with_lora_only_the_adapters_travel(tmp_path):
    run, model = simulate(partial(hugging_face, folder=tmp_path, lora=True)), language_model(True)
    model.load_state_dict(run.result())
    assert len(run.state()) == model.get_nb_trainable_parameters()[0] == 128
    assert all(weight.any() for name, weight in model.named_parameters() if "lora_B" in name)


def test_keeping_a_sites_own_best_model_is_refused(tmp_path):
    keeps_best = {"load_best_model_at_end": True, "save_strategy": "no"}
    with pytest.raises(RunError, match="load_best_model_at_end"):
        simulate(partial(hugging_face, folder=tmp_path, **keeps_best)).result()


def test_neither_library_is_needed_without_its_callback():
    script = """
import sys
sys.modules |= dict.fromkeys(["transformers", "lightning", "pytorch_lightning"])
import driftsync.workers.callbacks, driftsync.workers.loops.trainer
"""
    subprocess.run([sys.executable, "-c", script], check=True)
