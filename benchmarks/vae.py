"""One VAE for β from 0.125 to 128 beside eight fixed ones, on Fashion-MNIST's test rows.

Each fixed model gets the better of two rates by its validation loss. On a GPU the networks have their full
size.
"""

import argparse

import torch

from benchmarks.quality import Sweep, print_gaps
from tests.support.bundles import job
from tests.support.fashion import fashion

FULL = (
    {"task": {"kind": "vae", "width": 32, "latent": 64, "image_size": 32}, "batch_size": 128},
    10_000,
    (2e-3, 4e-3),
)
SMALL = {"task": {"kind": "vae", "width": 8}, "batch_size": 64}, 3000, (8e-3, 1.6e-2)

if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    settings, steps, rates = FULL if torch.cuda.is_available() else SMALL
    sweep = Sweep(fashion())
    recipes = {
        "twice the steps": {"steps": 2 * steps},
        "equal steps": {"steps": steps},
        "the paper's recipe, twice the steps": {"steps": 2 * steps, "recipe": "paper"},
    }
    models = dict(
        zip(recipes, sweep.best([job(**settings, **each)] for each in recipes.values()), strict=True)
    )
    print_gaps(models, sweep.fixed(models["twice the steps"], 8, steps, rates))
