"""What to train next. Everything that imports Optuna."""
