data {
  int S, V;
  matrix[S, 3] X;
  matrix[S, V] wind;
  array[S, V] int y;
}
parameters {
  vector[3] beta;
  vector[2] alpha;
}
model {
  vector[S] psi = X * beta;
  beta ~ normal(0, 2);
  alpha ~ normal(0, 2);
  for (s in 1:S) {
    real present = log_inv_logit(psi[s]) + bernoulli_logit_lpmf(y[s] | alpha[1] + alpha[2] * wind[s]');
    target += sum(y[s]) > 0 ? present : log_sum_exp(present, log1m_inv_logit(psi[s]));
  }
}
