data {
  int N;
  vector[N] t, y;
}
parameters {
  real level, trend, xi;
  real<lower=0> sigma;
}
model {
  vector[N] log_t = log1p(xi * (y - level - trend * t) / sigma);
  level ~ normal(50, 30);
  trend ~ normal(0, 10);
  sigma ~ normal(0, 30);
  xi ~ normal(0, 0.3);
  target += -N * log(sigma) - (1 + 1 / xi) * sum(log_t) - sum(exp(-log_t / xi));
}
