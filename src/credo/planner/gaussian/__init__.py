"""One square-root eliminator for everything linear and Gaussian."""
