import os

# Before anything imports wandb or a BLAS: tests never reach a real server, and share the cores.
os.environ.update(WANDB_MODE="offline", WANDB_ERROR_REPORTING="false", OMP_NUM_THREADS="1")
os.environ.pop("WANDB_API_KEY", None)
