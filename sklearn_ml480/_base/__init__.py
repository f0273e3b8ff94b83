"""What every estimator shares: input checks, weights, seeds and progress. No torch."""
