"""Single best values: the mode, maximum likelihood and empirical Bayes."""
