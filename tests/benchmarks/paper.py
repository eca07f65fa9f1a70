"""The ACR paper's four equations with its MLP 4 x 256: natural SOAP, float32, no finish.

python -m tests.benchmarks.paper --steps 500
"""

import argparse
import time

import acr_optax
from acr_optax import pinn

MODELS = {
    "burgers": {},
    "wave": {"fourier_scale": 2.0},
    "kdv": {"harmonics": 3},
    "allen_cahn": {"harmonics": 4},
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(MODELS))
    parser.add_argument("--steps", type=int, default=500)
    options = parser.parse_args()
    for name in options.names:
        began = time.process_time()
        run = pinn.train(
            pinn.builtin_problem(name),
            pinn.MLP(256, 4, **MODELS[name]),
            acr_optax.natural_soap(total_steps=options.steps),
            steps=options.steps,
            batch_size=384,
            progress=False,
        )
        seconds = time.process_time() - began
        print(f"{name}  {run.summary['relative_l2']:.1e}  {seconds:.0f} CPU s", flush=True)
