// The forward algorithm on p, the chance of the first state. stanli has no hmm_marginal.
data {
  int N;
  vector[N] y;
}
parameters {
  simplex[2] theta1;
  simplex[2] theta2;
  positive_ordered[2] mu;
}
model {
  vector[N] log_low = -0.5 * square(y - mu[1]);
  vector[N] log_high = -0.5 * square(y - mu[2]);
  vector[N] low = inv_logit(log_low - log_high);
  vector[N] totals;
  real p = 0.5;
  for (t in 1:N) {
    real first = p * low[t];
    real second = (1 - p) * (1 - low[t]);
    totals[t] = first + second;
    p = (first * theta1[1] + second * theta2[1]) / totals[t];
  }
  mu ~ normal([3, 10]', 1);
  target += sum(log(totals)) + sum(log_high) + sum(log1p_exp(log_low - log_high));
}
