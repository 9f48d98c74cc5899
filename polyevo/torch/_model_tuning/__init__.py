"""`tune_model` and `extract_tasks`: which of a model's regions become kernels, and with which options."""
