data {
  int N;
  int K;
  matrix[N, K] X;
  array[N] int y;
  int n_age;
  array[N] int age;
  int n_edu;
  array[N] int edu;
  int n_age_edu;
  array[N] int age_edu;
  int n_state;
  array[N] int state;
  int n_region_full;
  array[N] int region_full;
}
parameters {
  vector[K] beta;
  vector[n_age] a;
  real<lower=0, upper=100> sigma_a;
  vector[n_edu] b;
  real<lower=0, upper=100> sigma_b;
  vector[n_age_edu] c;
  real<lower=0, upper=100> sigma_c;
  vector[n_state] d;
  real<lower=0, upper=100> sigma_d;
  vector[n_region_full] e;
  real<lower=0, upper=100> sigma_e;
}
model {
  beta ~ normal(0, 100);
  a ~ normal(0, sigma_a);
  b ~ normal(0, sigma_b);
  c ~ normal(0, sigma_c);
  d ~ normal(0, sigma_d);
  e ~ normal(0, sigma_e);
  y ~ bernoulli_logit_glm(X, a[age] + b[edu] + c[age_edu] + d[state] + e[region_full], beta);
}
