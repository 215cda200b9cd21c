"""One loop for every task, and the checkpoints that let it stop and go on."""
