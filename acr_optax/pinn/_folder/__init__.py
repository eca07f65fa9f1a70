"""Run folders: checkpoints, and whether a run may go on from one."""
