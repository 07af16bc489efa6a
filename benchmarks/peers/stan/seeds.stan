data {
  int N;
  int K;
  matrix[N, K] X;
  array[N] int y;
  array[N] int trials;
}
parameters {
  real alpha0;
  real alpha1;
  real alpha2;
  real alpha12;
  real<lower=0> tau;
  vector[N] b;
}
model {
  vector[K] slopes = [alpha1, alpha2, alpha12]';
  alpha0 ~ normal(0, 1000);
  slopes ~ normal(0, 1000);
  tau ~ gamma(0.001, 0.001);
  b ~ normal(0, inv_sqrt(tau));
  y ~ binomial_logit_glm(trials, X, alpha0 + b, slopes);
}
