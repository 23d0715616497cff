"""The trainer: configs, the sharded step, checkpoints and the loop over stages."""
