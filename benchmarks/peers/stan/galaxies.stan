data {
  int N;
  vector[N] x, y, sx, sy;
}
parameters {
  real mu, a, b;
  real<lower=0> tau, scatter;
  vector[N] actual;
}
model {
  [mu, a, b] ~ normal(0, 5);
  tau ~ normal(0, 2);
  scatter ~ std_normal();
  actual ~ normal(mu, tau);
  x ~ normal(actual, sx);
  y ~ normal(a + b * actual, sqrt(square(scatter) + square(sy)));
}
