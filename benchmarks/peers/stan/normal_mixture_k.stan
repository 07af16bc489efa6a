data {
  int K;
  int N;
  vector[N] y;
}
parameters {
  simplex[K] theta;
  vector[K] mu;
  vector<lower=0, upper=10>[K] sigma;
}
model {
  vector[K] weights = log(theta) - log(sigma);
  mu ~ normal(0, 10);
  for (n in 1:N) {
    target += log_sum_exp(weights - 0.5 * square((y[n] - mu) ./ sigma));
  }
}
