data {
  int N;
  int K;
  matrix[N, K] X;
  array[N] int y;
}
parameters {
  real<lower=-20, upper=20> alpha;
  real<lower=-10, upper=10> beta1;
  real<lower=-10, upper=10> beta2;
  real<lower=-10, upper=10> beta3;
  vector[N] eps;
  real<lower=0, upper=5> sigma;
}
model {
  eps ~ normal(0, sigma);
  y ~ poisson_log_glm(X, alpha + eps, [beta1, beta2, beta3]');
}
